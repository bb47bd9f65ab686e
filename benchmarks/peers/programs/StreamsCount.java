import com.fasterxml.jackson.annotation.JsonIgnoreProperties;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.URI;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.BuiltInDslStoreSuppliers;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;
import redis.clients.jedis.Jedis;
import redis.clients.jedis.Pipeline;

/**
 * Kafka Streams with a thread for each core, stores in memory behind a large cache, and exactly-once processing.
 * The topic has no keys, so each task counts by itself first, and only those counts go through a repartition topic.
 */
public class StreamsCount {
    @JsonIgnoreProperties(ignoreUnknown = true)
    public static class Hit {
        public long ts;
        public String url;
    }

    /** Counts by hour and url, and hands the counts on twice a second. */
    static class Combiner implements Processor<String, Hit, String, Long> {
        private KeyValueStore<String, Long> counts;

        @Override
        public void init(ProcessorContext<String, Long> context) {
            counts = context.getStateStore("partial");
            context.schedule(Duration.ofMillis(500), PunctuationType.WALL_CLOCK_TIME, now -> {
                try (var all = counts.all()) {
                    all.forEachRemaining(count -> {
                        context.forward(new Record<>(count.key, count.value, now));
                        counts.delete(count.key);
                    });
                }
            });
        }

        @Override
        public void process(Record<String, Hit> record) {
            Hit hit = record.value();
            String cell = (hit.ts - hit.ts % 3_600_000) + " " + hit.url;
            Long count = counts.get(cell);
            counts.put(cell, count == null ? 1 : count + 1);
        }
    }

    public static void main(String[] arguments) throws Exception {
        ObjectReader reader = new ObjectMapper().readerFor(Hit.class);
        Serde<Hit> hits = Serdes.serdeFrom((topic, hit) -> new byte[0], (topic, json) -> {
            try {
                return reader.readValue(json);
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        });
        Map<String, Long> changed = new ConcurrentHashMap<>();
        StreamsBuilder builder = new StreamsBuilder();
        builder.addStateStore(Stores
            .keyValueStoreBuilder(Stores.inMemoryKeyValueStore("partial"), Serdes.String(), Serdes.Long())
            .withCachingEnabled());
        builder
            .stream(System.getenv("TOPIC"), Consumed.with(Serdes.String(), hits))
            .process(Combiner::new, "partial")
            .groupByKey(Grouped.with(Serdes.String(), Serdes.Long()))
            .reduce(Long::sum)
            .toStream()
            .foreach(changed::put);
        new KafkaStreams(builder.build(), settings()).start();
        store(changed);
    }

    static Properties settings() {
        Properties settings = new Properties();
        settings.put("application.id", System.getenv("GROUP"));
        settings.put("bootstrap.servers", System.getenv("BROKER"));
        settings.put("num.stream.threads", System.getenv("CORES"));
        settings.put("state.dir", "state");
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("commit.interval.ms", 1000);
        settings.put("statestore.cache.max.bytes", 256 << 20);
        settings.put("dsl.store.suppliers.class", BuiltInDslStoreSuppliers.InMemoryDslStoreSuppliers.class);
        settings.put("max.poll.records", 10_000);
        settings.put("heartbeat.interval.ms", 100); // So that the second thread joins at once.
        settings.put("producer.compression.type", "lz4");
        settings.put("producer.batch.size", 256 << 10);
        settings.put("enable.metrics.push", false);
        return settings;
    }

    /** Stores the latest totals ten times a second. */
    static void store(Map<String, Long> changed) throws InterruptedException {
        Map<String, Long> stored = new HashMap<>();
        Jedis redis = new Jedis(URI.create(System.getenv("REDIS_URL")));
        for (long done = 0; ; Thread.sleep(100)) {
            try (Pipeline pipe = redis.pipelined()) {
                for (String cell : changed.keySet()) {
                    long total = changed.remove(cell);
                    done += total - stored.getOrDefault(cell, 0L);
                    stored.put(cell, total);
                    String[] hourAndUrl = cell.split(" ", 2);
                    pipe.hset("views:" + hourAndUrl[0], hourAndUrl[1], "" + total);
                }
                pipe.set("done", "" + done);
            }
        }
    }
}
