import java.lang.management.ManagementFactory;
import java.time.Duration;
import java.util.BitSet;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.ListTopicsOptions;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * Takes and accepts a topic's records as a new share group, and prints what that cost from the first record on.
 * Arguments: bootstrap, topic, records, and a setting for the topic that holds the group's state, or nothing.
 */
public class ShareLoad {
    private static final String STATE_TOPIC = "__share_group_state";
    private static final long PATIENCE_NANOS = 60_000_000_000L;

    public static void main(String[] args) throws Exception {
        String bootstrap = args[0], topic = args[1], group = "bench-" + System.nanoTime();
        int wanted = Integer.parseInt(args[2]);
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", bootstrap))) {
            set(admin, ConfigResource.Type.GROUP, group, "share.auto.offset.reset=earliest");
            // It is missing only before the first warm-up.
            if (!args[3].isEmpty() && admin.listTopics(new ListTopicsOptions().listInternal(true))
                    .names().get().contains(STATE_TOPIC)) {
                set(admin, ConfigResource.Type.TOPIC, STATE_TOPIC, args[3]);
            }
        }
        Map<String, Object> settings = Map.of("bootstrap.servers", bootstrap, "group.id", group);
        var bytes = new ByteArrayDeserializer();
        try (var consumer = new KafkaShareConsumer<>(settings, bytes, bytes)) {
            consumer.setAcknowledgementCommitCallback((offsets, error) -> {
                if (error != null) fail("an acknowledgement failed: " + error);
            });
            consumer.subscribe(List.of(topic));
            Map<Integer, BitSet> seen = new HashMap<>();
            long began = 0, cpuBefore = 0, heard = System.nanoTime();
            for (int taken = 0; taken < wanted; ) {
                var records = consumer.poll(Duration.ofSeconds(1));
                if (records.isEmpty()) {
                    if (System.nanoTime() - heard > PATIENCE_NANOS) fail("only " + taken + " records came");
                    continue;
                }
                heard = System.nanoTime();
                if (taken == 0) {
                    began = heard;
                    cpuBefore = cpuNanos();
                }
                for (var record : records) {
                    BitSet offsets = seen.computeIfAbsent(record.partition(), partition -> new BitSet());
                    if (offsets.get((int) record.offset())) fail("a record came twice");
                    offsets.set((int) record.offset());
                }
                taken += records.count();
            }
            consumer.commitSync();
            double elapsed = (System.nanoTime() - began) / 1e9, cpu = (cpuNanos() - cpuBefore) / 1e9;
            System.out.println("{\"elapsed_s\": " + elapsed + ", \"cpu_s\": " + cpu + "}");
        }
    }

    private static void set(Admin admin, ConfigResource.Type type, String name, String setting) throws Exception {
        String[] parts = setting.split("=");
        var change = new AlterConfigOp(new ConfigEntry(parts[0], parts[1]), AlterConfigOp.OpType.SET);
        admin.incrementalAlterConfigs(Map.of(new ConfigResource(type, name), List.of(change))).all().get();
    }

    private static long cpuNanos() {
        return ((com.sun.management.OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean()).getProcessCpuTime();
    }

    private static void fail(String why) {
        System.err.println(why);
        Runtime.getRuntime().halt(1);
    }
}
