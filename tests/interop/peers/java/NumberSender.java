import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import java.util.stream.IntStream;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Takes BOOTSTRAP TOPIC [NAME=VALUE]... For each line `FIRST STOP` of stdin it sends those numbers, and prints a line
 * for each with its offset or its error.
 */
public class NumberSender {
    public static void main(String[] args) throws Exception {
        var settings = new Properties();
        settings.put("bootstrap.servers", args[0]);
        for (int at = 2; at < args.length; at++) {
            settings.put(args[at].split("=")[0], args[at].split("=")[1]);
        }
        var lines = new BufferedReader(new InputStreamReader(System.in));
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            for (String line; (line = lines.readLine()) != null; ) {
                var ends = line.split(" ");
                var receipts = IntStream.range(Integer.parseInt(ends[0]), Integer.parseInt(ends[1]))
                        .mapToObj(n -> producer.send(new ProducerRecord<String, String>(args[1], n % 2, null, "" + n)))
                        .toList();
                for (var receipt : receipts) {
                    try {
                        System.out.println(receipt.get().offset());
                    } catch (ExecutionException error) {
                        System.out.println(error.getCause());
                    }
                }
            }
        }
    }
}
