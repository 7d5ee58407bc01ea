// The one client that drives both brokers. It prints what the timed part cost as JSON.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"os"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

var (
	bootstrap  = flag.String("bootstrap", "", "the broker's HOST:PORT")
	topic      = flag.String("topic", "", "the topic")
	partitions = flag.Int("partitions", 1, "create: how many partitions")
	setting    = flag.String("setting", "", "create: a topic setting, as NAME=VALUE")
	records    = flag.Int("records", 0, "produce: how many to send; consume: how many the topic must hold")
	batchBytes = flag.Int("batch-bytes", 1_000_000, "produce: the largest batch")
	codec      = flag.String("codec", "none", "produce: none or lz4")
)

func main() {
	flag.Parse()
	debug.SetGCPercent(400) // Cores that the client does not use are the broker's.
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	codecs := map[string]kgo.CompressionCodec{"none": kgo.NoCompression(), "lz4": kgo.Lz4Compression()}
	// Idempotence and acks=all are franz-go's defaults.
	client, err := kgo.NewClient(
		kgo.SeedBrokers(*bootstrap),
		kgo.DefaultProduceTopic(*topic),
		kgo.ProducerBatchCompression(codecs[*codec]),
		kgo.ProducerBatchMaxBytes(int32(*batchBytes)),
		kgo.MaxBufferedRecords(50_000),
		kgo.MetadataMinAge(10*time.Millisecond),
	)
	check(err)
	defer client.Close()

	switch flag.Arg(0) {
	case "create":
		timed(func() { create(ctx, kadm.NewClient(client)) })
	case "delete":
		timed(func() { _, err := kadm.NewClient(client).DeleteTopic(ctx, *topic); check(err) })
	case "produce":
		pool := readings(min(*records, 100_000))
		timed(func() { produce(ctx, client, pool) })
	case "consume":
		timed(func() { consume(ctx, client) })
		if stored, err := storedRecords(ctx, kadm.NewClient(client)); stored != *records {
			log.Fatalf("the topic holds %d records, not %d (%v)", stored, *records, err)
		}
	default:
		log.Fatal("usage: load [flags] create|delete|produce|consume")
	}
}

// create returns once every partition answers, so that no later run pays for their set-up.
func create(ctx context.Context, admin *kadm.Client) {
	settings := map[string]*string{}
	if name, value, found := strings.Cut(*setting, "="); found {
		settings[name] = &value
	}
	_, err := admin.CreateTopic(ctx, int32(*partitions), 1, settings, *topic)
	check(err)
	for _, err = storedRecords(ctx, admin); err != nil; _, err = storedRecords(ctx, admin) {
		check(ctx.Err())
		time.Sleep(10 * time.Millisecond)
	}
}

func produce(ctx context.Context, client *kgo.Client, pool []reading) {
	acknowledged := func(_ *kgo.Record, err error) { check(err) }
	for n := range *records {
		next := pool[n%len(pool)]
		client.Produce(context.Background(), kgo.KeySliceRecord(next.key, next.value), acknowledged)
	}
	check(client.Flush(ctx))
}

func consume(ctx context.Context, client *kgo.Client) {
	client.AddConsumeTopics(*topic)
	for seen := 0; seen < *records; {
		fetches := client.PollFetches(ctx)
		check(fetches.Err())
		fetches.EachRecord(func(record *kgo.Record) {
			if len(record.Value) != valueBytes {
				log.Fatalf("offset %d holds %q", record.Offset, record.Value)
			}
			seen++
		})
	}
}

func storedRecords(ctx context.Context, admin *kadm.Client) (int, error) {
	ends, err := admin.ListEndOffsets(ctx, *topic)
	if err != nil {
		return 0, err
	}
	total := 0
	ends.Each(func(end kadm.ListedOffset) { total += int(end.Offset) })
	return total, ends.Error()
}

func timed(work func()) {
	began, cpuBefore := time.Now(), cpuSeconds()
	work()
	cost := map[string]float64{"elapsed_s": time.Since(began).Seconds(), "cpu_s": cpuSeconds() - cpuBefore}
	check(json.NewEncoder(os.Stdout).Encode(cost))
}

func cpuSeconds() float64 {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
