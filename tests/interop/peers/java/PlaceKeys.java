import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HexFormat;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Sends a record for each line of stdin, `TOPIC text|bytes KEY_IN_HEX`, and prints the partition that stored it. */
public class PlaceKeys {
    public static void main(String[] args) throws Exception {
        Map<String, Object> settings = Map.of("bootstrap.servers", args[0]);
        var values = new ByteArraySerializer();
        try (var texts = new KafkaProducer<>(settings, new StringSerializer(), values);
                var bytes = new KafkaProducer<>(settings, new ByteArraySerializer(), values)) {
            var receipts = new BufferedReader(new InputStreamReader(System.in)).lines()
                    .map(line -> line.split(" ", -1))
                    .map(fields -> fields[1].equals("text")
                            ? texts.send(new ProducerRecord<>(fields[0], text(fields[2]), null))
                            : bytes.send(new ProducerRecord<>(fields[0], HexFormat.of().parseHex(fields[2]), null)))
                    .toList();
            for (var receipt : receipts) {
                System.out.println(receipt.get().partition());
            }
        }
    }

    /** Text comes as UTF-16, so that its encoding as a key is Java's own doing. */
    static String text(String hex) {
        return new String(HexFormat.of().parseHex(hex), StandardCharsets.UTF_16BE);
    }
}
