"""Order emails through a provider's outage. None is lost, and one that keeps failing waits as a dead letter.

Run it as it is, or pass `--bootstrap HOST:PORT` to use a broker of your own.
"""

import argparse
import tempfile

import trio

import logbroker

ORDERS = 100


class Provider:
    """Stands in for a mail service. It goes down for a second after 20 emails, and one customer's mailbox is full."""

    def __init__(self) -> None:
        self.sent: list[int] = []
        self.refused = 0
        self.full_mailboxes = {"customer-13@example.org"}
        self._back_at: float | None = None

    async def send(self, to: str, order: int) -> None:
        await trio.sleep(0.005)
        if to in self.full_mailboxes:
            raise RuntimeError(f"the mailbox of {to} is full")
        if len(self.sent) >= 20:
            self._back_at = self._back_at or trio.current_time() + 1
            if trio.current_time() < self._back_at:
                self.refused += 1
                raise ConnectionError("the provider is down")
        self.sent.append(order)


async def main(broker) -> None:
    provider = Provider()

    async def send_email(job: logbroker.Job) -> None:
        # A worker that dies right after this line has its job run again. A real provider takes an idempotency key
        # for that case: give it the order's number.
        await provider.send(job.value["to"], job.value["order"])

    async with broker as lb:
        # The waits between five attempts are 0.1, 0.2, 0.4 and 0.8 s, which together outlast the outage.
        await lb.create_queue("example-emails", attempts=5, retry_after="100ms", exist_ok=True)
        emails = lb.queue("example-emails")
        for order in range(ORDERS):
            await emails.put({"order": order, "to": f"customer-{order}@example.org"})

        await emails.work(send_email, workers=8, until_empty=True)
        print(f"Sent {len(provider.sent)} of {ORDERS} emails, though the outage refused {provider.refused} tries.")
        async for letter in emails.dead():
            print(f"Order {letter.value['order']} is dead after {letter.attempts} attempts: {letter.error}")

        provider.full_mailboxes.clear()
        print(f"The mailbox has room again. Redriven: {await emails.redrive()}.")
        await emails.work(send_email, until_empty=True)
        print(f"Sent {len(provider.sent)} emails for {len(set(provider.sent))} orders.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bootstrap", metavar="HOST:PORT")
    bootstrap = parser.parse_args().bootstrap
    with tempfile.TemporaryDirectory() as folder:
        trio.run(main, logbroker.connect(bootstrap) if bootstrap else logbroker.embedded(folder))
