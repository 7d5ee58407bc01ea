import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Properties;
import java.util.Scanner;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.RangeAssignor;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/** The Java client behind the command line that members.py describes. */
public class GroupMember implements ConsumerRebalanceListener {
    private final String name;
    private final KafkaConsumer<String, String> consumer;

    GroupMember(String name, Properties settings) {
        this.name = name;
        consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
    }

    public static void main(String[] args) {
        String topic = args[1], name = args[3], protocol = args[4], assignor = args[5], instance = args[6];
        var settings = new Properties();
        settings.put("bootstrap.servers", args[0]);
        settings.put("group.id", args[2]);
        settings.put("client.id", name);
        settings.put("group.protocol", protocol);
        settings.put("auto.offset.reset", "earliest");
        if (protocol.equals("consumer")) {
            settings.put("group.remote.assignor", assignor);
        } else {
            var strategy = assignor.equals("range") ? RangeAssignor.class : CooperativeStickyAssignor.class;
            settings.put("partition.assignment.strategy", strategy.getName());
            settings.put("heartbeat.interval.ms", "200");
        }
        if (!instance.isEmpty()) {
            settings.put("group.instance.id", instance);
        }
        new GroupMember(name, settings).run(topic);
    }

    void run(String topic) {
        var endOfInput = CompletableFuture.runAsync(() -> new Scanner(System.in).hasNext());
        try (consumer) {
            if (topic.startsWith("^")) {
                consumer.subscribe(new SubscriptionPattern(topic), this);
            } else {
                consumer.subscribe(List.of(topic), this);
            }
            while (!endOfInput.isDone()) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    say("handled", record.topic(), record.partition(), record.value());
                }
            }
        }
    }

    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        partitions.forEach(each -> say("assigned", each.topic(), each.partition(), "-"));
    }

    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        // In a classic cooperative rebalance, its own commit would leave out what came since the rebalance began.
        consumer.commitSync();
        partitions.forEach(each -> say("revoked", each.topic(), each.partition(), "-"));
    }

    public void onPartitionsLost(Collection<TopicPartition> partitions) {
        partitions.forEach(each -> say("lost", each.topic(), each.partition(), "-"));
    }

    void say(String event, String topic, int partition, String value) {
        System.out.print(name + " " + event + " " + topic + " " + partition + " " + value + "\n");
    }
}
