package main

import (
	"context"
	"log"
	"slices"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// latency sends at a fixed rate, whether or not earlier records have been answered, and times each record from when
// it was due until a consumer has it. The first tenth only sets up the connections and partitions.
func latency(ctx context.Context, pool []reading) cost {
	producer, consumer := connect(kgo.ProducerLinger(0)), connect(kgo.ConsumeTopics(*topic))
	defer producer.Close()
	defer consumer.Close()
	began := time.Now()
	due := func(n int) time.Time { return began.Add(time.Duration(n) * time.Second / time.Duration(*rate)) }
	waits := make([]time.Duration, *records)
	spent := timed(func() {
		go func() {
			for n := range *records {
				sleepUntil(due(n))
				producer.Produce(ctx, pool[n%len(pool)].numbered(n).record(), acknowledged)
			}
		}()
		receive(ctx, consumer, func(record *kgo.Record) {
			n := numberIn(record.Value)
			if waits[n] != 0 {
				log.Fatalf("record %d came twice", n)
			}
			waits[n] = time.Since(due(n))
		})
		check(producer.Flush(ctx))
	})
	counted := waits[len(waits)/10:]
	slices.Sort(counted)
	spent.MedianS, spent.P99S = counted[len(counted)/2].Seconds(), counted[len(counted)*99/100].Seconds()
	return spent
}

// sleepUntil asks the system, because time.Sleep may be a millisecond late, which would count against the broker.
func sleepUntil(moment time.Time) {
	for left := time.Until(moment); left > 0; left = time.Until(moment) {
		timeout := syscall.NsecToTimeval(left.Nanoseconds())
		syscall.Select(0, nil, nil, nil, &timeout)
	}
}
