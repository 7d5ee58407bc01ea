import java.util.List;
import java.util.Properties;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.processor.StateRestoreListener;

/** Takes [NAME=VALUE]... Counts the words of the topic `lines` into `counts`, and prints its states and restores. */
public class WordCount {
    public static void main(String[] args) {
        var settings = new Properties();
        for (var setting : args) {
            settings.put(setting.split("=")[0], setting.split("=")[1]);
        }
        var text = Serdes.String();
        var builder = new StreamsBuilder();
        builder.stream("lines", Consumed.with(text, text))
                .flatMapValues(line -> List.of(line.split(" ")))
                .groupBy((key, word) -> word, Grouped.with("words", text, text))
                .count(Materialized.as("totals"))
                .toStream()
                .mapValues(count -> count.toString())
                .to("counts", Produced.with(text, text));

        var streams = new KafkaStreams(builder.build(), settings);
        streams.setStateListener((state, before) -> System.out.println("state " + state));
        streams.setGlobalStateRestoreListener(new StateRestoreListener() {
            public void onRestoreStart(TopicPartition partition, String store, long start, long end) {}

            public void onBatchRestored(TopicPartition partition, String store, long end, long records) {}

            public void onRestoreEnd(TopicPartition partition, String store, long records) {
                System.out.println("restored " + records);
            }
        });
        streams.start();
    }
}
