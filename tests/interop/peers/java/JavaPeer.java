import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The Java client behind the command line that test_clients.py describes. */
public class JavaPeer {
    public static void main(String[] args) throws Exception {
        var settings = new Properties();
        settings.put("bootstrap.servers", args[1]);
        if (args[0].equals("produce")) {
            produce(settings, args[2], args[3]);
        } else {
            consume(settings, args[2], args[3], Integer.parseInt(args[4]));
        }
    }

    static void produce(Properties settings, String topic, String codec) throws Exception {
        if (!codec.equals("default")) {
            settings.put("compression.type", codec);
        }
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            var receipts = new BufferedReader(new InputStreamReader(System.in)).lines()
                    .map(line -> line.split("\t"))
                    .map(fields -> producer.send(new ProducerRecord<>(topic, fields[0], fields[1])))
                    .toList();
            for (var receipt : receipts) {
                receipt.get();
            }
        }
    }

    static void consume(Properties settings, String topic, String group, int count) {
        settings.put("group.id", group);
        settings.put("auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            while (count > 0) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    System.out.println(record.key() + "\t" + record.value());
                    count--;
                }
            }
            consumer.commitSync();
        }
    }
}
