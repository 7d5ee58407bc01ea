// franz-go behind the command line that test_clients.py describes.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

var codecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

func main() {
	if os.Args[1] == "member" {
		member(os.Args[2:])
		return
	}
	bootstrap, topic := os.Args[2], os.Args[3]
	if os.Args[1] == "produce" {
		produce(bootstrap, topic, os.Args[4])
		return
	}
	count, err := strconv.Atoi(os.Args[5])
	check(err)
	consume(bootstrap, topic, os.Args[4], count)
}

func produce(bootstrap, topic, codec string) {
	options := []kgo.Opt{kgo.SeedBrokers(bootstrap), kgo.DefaultProduceTopic(topic)}
	if codec != "default" {
		options = append(options, kgo.ProducerBatchCompression(codecs[codec]))
	}
	client, err := kgo.NewClient(options...)
	check(err)
	defer client.Close()
	var records []*kgo.Record
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		key, value, _ := strings.Cut(lines.Text(), "\t")
		records = append(records, kgo.KeyStringRecord(key, value))
	}
	check(client.ProduceSync(context.Background(), records...).FirstErr())
}

func consume(bootstrap, topic, group string, count int) {
	client, err := kgo.NewClient(kgo.SeedBrokers(bootstrap), kgo.ConsumeTopics(topic), kgo.ConsumerGroup(group))
	check(err)
	defer client.Close()
	for count > 0 {
		fetches := client.PollFetches(context.Background())
		check(fetches.Err())
		for _, record := range fetches.Records() {
			fmt.Printf("%s\t%s\n", record.Key, record.Value)
			count--
		}
	}
	check(client.CommitUncommittedOffsets(context.Background()))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
