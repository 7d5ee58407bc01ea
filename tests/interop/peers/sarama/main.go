// Sarama behind the command line that test_clients.py describes.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/IBM/sarama"
)

func main() {
	sarama.Logger = log.Default()
	brokers, topic := []string{os.Args[2]}, os.Args[3]
	if os.Args[1] == "produce" {
		produce(brokers, topic, os.Args[4])
		return
	}
	count, err := strconv.Atoi(os.Args[5])
	check(err)
	consume(brokers, topic, os.Args[4], count)
}

func produce(brokers []string, topic, codec string) {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true // A synchronous producer insists on it.
	if codec != "default" {
		check(config.Producer.Compression.UnmarshalText([]byte(codec)))
	}
	producer, err := sarama.NewSyncProducer(brokers, config)
	check(err)
	var messages []*sarama.ProducerMessage
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		key, value, _ := strings.Cut(lines.Text(), "\t")
		messages = append(messages, &sarama.ProducerMessage{
			Topic: topic, Key: sarama.StringEncoder(key), Value: sarama.StringEncoder(value),
		})
	}
	check(producer.SendMessages(messages))
	check(producer.Close())
}

func consume(brokers []string, topic, name string, count int) {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	group, err := sarama.NewConsumerGroup(brokers, name, config)
	check(err)
	ctx, cancel := context.WithCancel(context.Background())
	handler := &printer{count: int64(count), finish: cancel}
	for ctx.Err() == nil {
		check(group.Consume(ctx, []string{topic}, handler)) // The end of a session commits what was marked.
	}
	check(group.Close())
}

type printer struct {
	count   int64
	printed atomic.Int64
	finish  func()
}

func (*printer) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*printer) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (p *printer) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		fmt.Printf("%s\t%s\n", message.Key, message.Value)
		session.MarkMessage(message, "")
		if p.printed.Add(1) == p.count {
			p.finish()
		}
	}
	return nil
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
