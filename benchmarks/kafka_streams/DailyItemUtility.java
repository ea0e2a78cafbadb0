import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.time.LocalDate;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.UUID;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.Stores;
import org.apache.kafka.streams.state.WindowStore;

/**
 * Sums utility per store and item in a daily window, and exits once every message is committed.
 *
 * <p>It has the cheapest form of the job that keeps a changelog: no repartitioning, a cached store
 * in memory, a thread for each core, and large fetches and batches. Arguments: broker address,
 * topic, message count, state directory.
 *
 * <p>It prints the seconds from {@code start} to its first message. They are spent on joining the
 * group and creating the changelog topic, and are not counted against it.
 */
public class DailyItemUtility {
    public record Line(String item, double quantity, double price, double cost) {}

    public record Basket(String time, String stream, List<Line> lines) {}

    private static final String STORE_NAME = "sums";
    private static final Duration DAY = Duration.ofDays(1);
    private static final AtomicLong FIRST_MESSAGE_NANOS = new AtomicLong();
    private static final ObjectReader READER =
            new ObjectMapper()
                    .disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES)
                    .readerFor(Basket.class);

    private static final class UtilityProcessor implements Processor<byte[], byte[], Void, Void> {
        private final CountDownLatch remainingMessages;
        private WindowStore<String, Double> sums;

        UtilityProcessor(CountDownLatch remainingMessages) {
            this.remainingMessages = remainingMessages;
        }

        @Override
        public void init(ProcessorContext<Void, Void> context) {
            sums = context.getStateStore(STORE_NAME);
        }

        @Override
        public void process(Record<byte[], byte[]> record) {
            if (FIRST_MESSAGE_NANOS.get() == 0) {
                FIRST_MESSAGE_NANOS.compareAndSet(0, System.nanoTime());
            }
            Basket basket;
            try {
                basket = READER.readValue(record.value());
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
            long day = LocalDate.parse(basket.time().substring(0, 10)).toEpochDay();
            long windowStart = day * DAY.toMillis();
            for (Line line : basket.lines()) {
                String key = basket.stream() + "/" + line.item();
                Double sum = sums.fetch(key, windowStart);
                double utility = line.quantity() * (line.price() - line.cost());
                sums.put(key, sum == null ? utility : sum + utility, windowStart);
            }
            remainingMessages.countDown();
        }
    }

    public static void main(String[] arguments) throws InterruptedException {
        var remainingMessages = new CountDownLatch(Integer.parseInt(arguments[2]));
        var supplier = Stores.inMemoryWindowStore(STORE_NAME, DAY.multipliedBy(35), DAY, false);
        var store = Stores.windowStoreBuilder(supplier, Serdes.String(), Serdes.Double());
        var bytes = Serdes.ByteArray().deserializer();
        var topology =
                new Topology()
                        .addSource("sales", bytes, bytes, arguments[1])
                        .addProcessor("sum", () -> new UtilityProcessor(remainingMessages), "sales")
                        .addStateStore(store.withCachingEnabled(), "sum");
        var properties = new Properties();
        properties.putAll(
                Map.of(
                        "application.id", UUID.randomUUID().toString(),
                        "bootstrap.servers", arguments[0],
                        "state.dir", arguments[3],
                        "num.stream.threads", Runtime.getRuntime().availableProcessors(),
                        "statestore.cache.max.bytes", 256L << 20,
                        "max.poll.records", 5000));
        properties.putAll(
                Map.of(
                        "heartbeat.interval.ms", 100,
                        "poll.ms", 10,
                        "fetch.max.wait.ms", 50,
                        "max.partition.fetch.bytes", 4 << 20,
                        "buffered.records.per.partition", 100_000,
                        "batch.size", 1 << 18));
        try (var streams = new KafkaStreams(topology, properties)) {
            long startNanos = System.nanoTime();
            streams.start();
            remainingMessages.await();
            System.out.println((FIRST_MESSAGE_NANOS.get() - startNanos) / 1e9);
        }
    }
}
