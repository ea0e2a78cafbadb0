import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Writes to partition 0 of a topic with Kafka's Java client. Arguments: servers, topic, codec.
 * Each input line is "begin", "commit", "abort" or a record's value, and is answered with "ok".
 */
public class TransactionalProducer {
    public static void main(String[] arguments) throws Exception {
        Map<String, Object> config = Map.of(
                "bootstrap.servers", arguments[0],
                "transactional.id", arguments[1],
                "compression.type", arguments[2],
                "transaction.timeout.ms", 600_000);
        var serializer = new StringSerializer();
        try (var producer = new KafkaProducer<>(config, serializer, serializer);
                var lines = new java.util.Scanner(System.in, "UTF-8")) {
            producer.initTransactions();
            while (lines.hasNextLine()) {
                String line = lines.nextLine();
                switch (line) {
                    case "begin" -> producer.beginTransaction();
                    case "commit" -> producer.commitTransaction();
                    case "abort" -> producer.abortTransaction();
                    default -> producer.send(new ProducerRecord<>(arguments[1], 0, line, line)).get();
                }
                System.out.println("ok");
            }
        }
    }
}
