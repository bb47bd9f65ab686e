import java.net.URI;
import java.util.HashMap;
import java.util.Map;
import org.apache.flink.api.connector.sink2.Sink;
import org.apache.flink.api.connector.sink2.SinkWriter;
import org.apache.flink.api.connector.sink2.WriterInitContext;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.types.Row;
import org.apache.flink.types.RowKind;
import redis.clients.jedis.Jedis;
import redis.clients.jedis.Pipeline;

/** Flink SQL with a slot for each core, mini-batches, local aggregation, state on the heap and no checkpoints. */
public class FlinkCount {
    public static void main(String[] arguments) throws Exception {
        Configuration settings = Configuration.fromMap(Map.of(
            "parallelism.default", System.getenv("CORES"),
            "pipeline.object-reuse", "true",
            "table.exec.mini-batch.enabled", "true",
            "table.exec.mini-batch.allow-latency", "1 s",
            "table.exec.mini-batch.size", "1000000",
            "table.optimizer.agg-phase-strategy", "TWO_PHASE",
            "io.tmp.dirs", System.getProperty("user.dir"),
            "web.submit.enable", "false",
            "web.cancel.enable", "false"));
        for (String host : new String[] {
            "rest.address", "rest.bind-address", "jobmanager.rpc.address", "jobmanager.bind-host",
            "taskmanager.host", "taskmanager.bind-host"
        }) {
            settings.setString(host, "127.0.0.1");
        }
        StreamExecutionEnvironment flink = StreamExecutionEnvironment.getExecutionEnvironment(settings);
        StreamTableEnvironment tables = StreamTableEnvironment.create(flink);
        tables.executeSql("""
            CREATE TABLE hits (ts BIGINT, url STRING) WITH (
              'connector' = 'kafka', 'format' = 'json', 'topic' = '%s', 'scan.startup.mode' = 'earliest-offset',
              'properties.bootstrap.servers' = '%s', 'properties.max.poll.records' = '10000',
              'properties.receive.buffer.bytes' = '-1', 'properties.enable.metrics.push' = 'false')
            """.formatted(System.getenv("TOPIC"), System.getenv("BROKER")));
        String query = "SELECT ts - MOD(ts, 3600000), url, COUNT(*) FROM hits GROUP BY ts - MOD(ts, 3600000), url";
        tables.toChangelogStream(tables.sqlQuery(query)).sinkTo(new Totals());
        flink.execute();
    }

    public static class Totals implements Sink<Row> {
        @Override
        public SinkWriter<Row> createWriter(WriterInitContext context) {
            return new Writer(context);
        }
    }

    /** Stores the latest totals ten times a second. A change comes as the old total taken back and the new one. */
    static class Writer implements SinkWriter<Row> {
        private final Jedis redis = new Jedis(URI.create(System.getenv("REDIS_URL")));
        private final Map<Object, Map<String, String>> changed = new HashMap<>();
        private final WriterInitContext context;
        private long added;

        Writer(WriterInitContext context) {
            this.context = context;
            flushSoon();
        }

        private void flushSoon() {
            context.getProcessingTimeService().registerTimer(System.currentTimeMillis() + 100, time -> {
                flush(false);
                flushSoon();
            });
        }

        @Override
        public void write(Row row, Context ignored) {
            long total = row.getFieldAs(2);
            if (row.getKind() == RowKind.UPDATE_BEFORE) {
                added -= total;
            } else {
                added += total;
                changed.computeIfAbsent(row.getField(0), hour -> new HashMap<>()).put(row.getFieldAs(1), "" + total);
            }
        }

        @Override
        public void flush(boolean endOfInput) {
            try (Pipeline pipe = redis.pipelined()) {
                changed.forEach((hour, totals) -> pipe.hset("views:" + hour, totals));
                pipe.incrBy("done", added);
            }
            changed.clear();
            added = 0;
        }

        @Override
        public void close() {
            redis.close();
        }
    }
}
