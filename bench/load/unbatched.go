package main

import (
	"context"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const produceKey = 0

// requestCount counts the Produce requests that reach a socket.
type requestCount struct{ atomic.Int64 }

func (count *requestCount) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if key == produceKey {
		count.Add(1)
	}
}

// unbatched has each connection send one record, wait for its acknowledgement, and send the next.
func unbatched(ctx context.Context, pool []reading) cost {
	var requests requestCount
	clients := make([]*kgo.Client, *connections)
	for n := range clients {
		clients[n] = connect(kgo.ProducerLinger(0), kgo.WithHooks(&requests))
		defer clients[n].Close()
		_, _, err := clients[n].ProducerID(ctx)
		check(err)
	}
	var taken atomic.Int64
	var senders sync.WaitGroup
	spent := timed(func() {
		for _, client := range clients {
			senders.Go(func() {
				for n := int(taken.Add(1)); n <= *records; n = int(taken.Add(1)) {
					check(client.ProduceSync(ctx, pool[n%len(pool)].record()).FirstErr())
				}
			})
		}
		senders.Wait()
	})
	// A retry may add a request, but fewer requests than records means that some shared one.
	if int(requests.Load()) < *records {
		log.Fatalf("%d records went in only %d requests", *records, requests.Load())
	}
	return spent
}
