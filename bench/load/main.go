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
	bootstrap   = flag.String("bootstrap", "", "the brokers, as HOST:PORT with commas between")
	topic       = flag.String("topic", "", "the topic")
	partitions  = flag.Int("partitions", 1, "create: how many partitions")
	replicas    = flag.Int("replicas", 1, "create: how many replicas")
	setting     = flag.String("setting", "", "create: topic settings, as NAME=VALUE with spaces between")
	records     = flag.Int("records", 0, "how many to send; consume: how many the topic must hold")
	batchBytes  = flag.Int("batch-bytes", 1_000_000, "produce: the largest batch")
	codec       = flag.String("codec", "none", "produce: none or lz4")
	connections = flag.Int("connections", 32, "unbatched: how many producers")
	rate        = flag.Int("rate", 1000, "latency: records a second")
)

type cost struct {
	ElapsedS float64 `json:"elapsed_s"`
	CpuS     float64 `json:"cpu_s"`
	MedianS  float64 `json:"median_s,omitempty"`
	P99S     float64 `json:"p99_s,omitempty"`
}

func main() {
	flag.Parse()
	debug.SetGCPercent(400) // Cores that the client does not use are the broker's.
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	check(json.NewEncoder(os.Stdout).Encode(perform(ctx, flag.Arg(0))))
}

func perform(ctx context.Context, action string) cost {
	client := connect()
	defer client.Close()
	admin := kadm.NewClient(client)
	pool := func() []reading { return readings(min(*records, 100_000)) }
	switch action {
	case "create":
		return timed(func() { create(ctx, admin) })
	case "delete":
		return timed(func() { _, err := admin.DeleteTopic(ctx, *topic); check(err) })
	case "produce":
		return produce(ctx, client, pool())
	case "unbatched":
		return unbatched(ctx, pool())
	case "latency":
		return latency(ctx, pool())
	case "consume":
		return consume(ctx, client)
	}
	log.Fatal("usage: load [flags] create|delete|produce|unbatched|latency|consume")
	return cost{}
}

// connect makes a client with idempotence and acks=all, which are franz-go's defaults.
func connect(options ...kgo.Opt) *kgo.Client {
	codecs := map[string]kgo.CompressionCodec{"none": kgo.NoCompression(), "lz4": kgo.Lz4Compression()}
	client, err := kgo.NewClient(append(options,
		kgo.SeedBrokers(strings.Split(*bootstrap, ",")...),
		kgo.DefaultProduceTopic(*topic),
		kgo.ProducerBatchCompression(codecs[*codec]),
		kgo.ProducerBatchMaxBytes(int32(*batchBytes)),
		kgo.MaxBufferedRecords(50_000),
		kgo.MetadataMinAge(10*time.Millisecond),
	)...)
	check(err)
	return client
}

// create returns once every partition answers, so that no later run pays for their set-up.
func create(ctx context.Context, admin *kadm.Client) {
	settings := map[string]*string{}
	for _, pair := range strings.Fields(*setting) {
		name, value, _ := strings.Cut(pair, "=")
		settings[name] = &value
	}
	_, err := admin.CreateTopic(ctx, int32(*partitions), int16(*replicas), settings, *topic)
	check(err)
	for _, err = storedRecords(ctx, admin); err != nil; _, err = storedRecords(ctx, admin) {
		check(ctx.Err())
		time.Sleep(10 * time.Millisecond)
	}
}

func produce(ctx context.Context, client *kgo.Client, pool []reading) cost {
	return timed(func() {
		for n := range *records {
			client.Produce(context.Background(), pool[n%len(pool)].record(), acknowledged)
		}
		check(client.Flush(ctx))
	})
}

func acknowledged(_ *kgo.Record, err error) { check(err) }

func consume(ctx context.Context, client *kgo.Client) cost {
	spent := timed(func() {
		client.AddConsumeTopics(*topic)
		receive(ctx, client, func(*kgo.Record) {})
	})
	if stored, err := storedRecords(ctx, kadm.NewClient(client)); stored != *records {
		log.Fatalf("the topic holds %d records, not %d (%v)", stored, *records, err)
	}
	return spent
}

func receive(ctx context.Context, client *kgo.Client, each func(*kgo.Record)) {
	for seen := 0; seen < *records; {
		fetches := client.PollFetches(ctx)
		check(fetches.Err())
		fetches.EachRecord(func(record *kgo.Record) {
			if len(record.Value) != valueBytes {
				log.Fatalf("offset %d holds %q", record.Offset, record.Value)
			}
			each(record)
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

func timed(work func()) cost {
	began, cpuBefore := time.Now(), cpuSeconds()
	work()
	return cost{ElapsedS: time.Since(began).Seconds(), CpuS: cpuSeconds() - cpuBefore}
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
