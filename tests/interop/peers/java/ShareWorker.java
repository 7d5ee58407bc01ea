import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import java.util.Scanner;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** The Java share consumer behind the command line that tests/clients/crew.py describes. */
public class ShareWorker {
    public static void main(String[] args) throws InterruptedException {
        String name = args[2];
        var settings = new Properties();
        settings.put("bootstrap.servers", args[0]);
        settings.put("group.id", args[1]);
        settings.put("client.id", name);
        settings.put("share.acknowledgement.mode", "explicit");
        settings.put("max.poll.records", "5");
        var endOfInput = CompletableFuture.runAsync(() -> new Scanner(System.in).hasNext());
        int renewals = 0;
        try (var consumer = new KafkaShareConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(args[3].split(",")));
            while (!endOfInput.isDone()) {
                var accepted = new ArrayList<ConsumerRecord<String, String>>();
                var records = consumer.poll(Duration.ofMillis(100));
                for (var record : records) {
                    say(name, "took", record);
                    String order = record.value().split(":")[0];
                    boolean isFirst = record.deliveryCount().orElseThrow() == 1;
                    if (order.equals("hang") && isFirst) {
                        endOfInput.join();
                        return;
                    } else if (order.equals("fail") || (order.equals("release") && isFirst)) {
                        consumer.acknowledge(record, AcknowledgeType.RELEASE);
                    } else if (order.equals("reject")) {
                        consumer.acknowledge(record, AcknowledgeType.REJECT);
                    } else if (order.equals("renew") && renewals++ < 20) {
                        Thread.sleep(200);
                        consumer.acknowledge(record, AcknowledgeType.RENEW);
                    } else {
                        Thread.sleep(order.equals("slow") ? 10 : 0);
                        consumer.acknowledge(record, AcknowledgeType.ACCEPT);
                        accepted.add(record);
                    }
                }
                if (!records.isEmpty()) {
                    consumer.commitSync().forEach((partition, error) -> accepted.stream()
                        .filter(each -> each.topic().equals(partition.topic()))
                        .filter(each -> each.partition() == partition.partition() && error.isEmpty())
                        .forEach(each -> say(name, "accepted", each)));
                }
            }
        }
    }

    static void say(String name, String event, ConsumerRecord<String, String> record) {
        var count = record.headers().lastHeader("lb-count");
        System.out.print(String.join(" ", name, event, record.value(), "" + record.deliveryCount().orElseThrow(),
            count == null ? "1" : new String(count.value()), System.currentTimeMillis() + "\n"));
    }
}
