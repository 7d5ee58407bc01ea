// KafkaJS behind the command line that test_clients.py describes.
const { readFileSync } = require("node:fs");
const { CompressionTypes, Kafka } = require("kafkajs");

const [action, bootstrap, topic, ...rest] = process.argv.slice(2);
// Its own logger writes to stdout, which carries the records here.
const kafka = new Kafka({ brokers: [bootstrap], logCreator: () => (entry) => console.error(entry.log) });

async function produce(codec) {
  const messages = readFileSync(0, "utf8")
    .trimEnd()
    .split("\n")
    .map((line) => line.split("\t"))
    .map(([key, value]) => ({ key, value }));
  const producer = kafka.producer();
  await producer.connect();
  await producer.send({ topic, messages, compression: { gzip: CompressionTypes.GZIP }[codec] });
  await producer.disconnect();
}

async function consume(groupId, count) {
  const consumer = kafka.consumer({ groupId });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  let left = Number(count);
  await new Promise((resolve, reject) => {
    const eachMessage = async ({ message }) => {
      console.log(`${message.key}\t${message.value}`);
      if (--left === 0) resolve();
    };
    consumer.run({ eachMessage }).catch(reject);
  });
  await consumer.disconnect(); // Finishes the batch in hand, which commits it.
}

({ produce, consume })[action](...rest);
