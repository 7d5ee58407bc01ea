package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// member is franz-go behind the command line that members.py describes.
func member(args []string) {
	topic, name, protocol, assignor, instance := args[1], args[3], args[4], args[5], args[6]
	say := func(event string) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, topics map[string][]int32) {
			for topic, partitions := range topics {
				for _, partition := range partitions {
					fmt.Println(name, event, topic, partition, "-")
				}
			}
		}
	}
	// The broker's assignor is named after the balancer: "uniform" for a sticky one.
	balancer := kgo.CooperativeStickyBalancer()
	if assignor == "range" {
		balancer = kgo.RangeBalancer()
	}
	options := []kgo.Opt{
		kgo.SeedBrokers(strings.Split(args[0], ",")...),
		kgo.ConsumeTopics(topic),
		kgo.ConsumerGroup(args[2]),
		kgo.ClientID(name),
		kgo.Balancers(balancer),
		kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(say("assigned")),
		kgo.OnPartitionsLost(say("lost")),
		kgo.OnPartitionsRevoked(func(ctx context.Context, client *kgo.Client, topics map[string][]int32) {
			// Its own commit would leave out the latest poll.
			check(client.CommitUncommittedOffsets(ctx))
			say("revoked")(ctx, client, topics)
		}),
	}
	if protocol == "consumer" {
		options = append(options, kgo.ServerSideBalancer())
	} else {
		options = append(options, kgo.HeartbeatInterval(200*time.Millisecond))
	}
	if strings.HasPrefix(topic, "^") {
		options = append(options, kgo.ConsumeRegex())
	}
	if instance != "" {
		options = append(options, kgo.InstanceID(instance))
	}
	client, err := kgo.NewClient(options...)
	check(err)
	defer client.Close()

	running, stop := context.WithCancel(context.Background())
	go func() {
		io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	for running.Err() == nil {
		fetches := client.PollFetches(running)
		if running.Err() == nil {
			check(fetches.Err())
		}
		for _, record := range fetches.Records() {
			fmt.Println(name, "handled", record.Topic, record.Partition, string(record.Value))
		}
		client.AllowRebalance()
	}
}
