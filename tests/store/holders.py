"""Workers' commits, without Kafka."""

from contextlib import closing, contextmanager

from bandit_worker import Settings
from bandit_worker.clock import SYSTEM_CLOCK
from bandit_worker.events.decoder import Decoder
from bandit_worker.events.records import EndOffsets, Records
from bandit_worker.kafka.topics import Topic
from bandit_worker.store.database import Database
from bandit_worker.store.partitions import PartitionStore
from bandit_worker.store.topics import register
from bandit_worker.store.totals import read_totals
from tests.support.counting import WRITTEN_US
from tests.support.traffic import encoded

TOPICS = {"impressions": Topic("impressions", "i", 2), "clicks": Topic("clicks", "c", 2)}


@contextmanager
def set_up(url):
    with closing(Database(url)) as database:
        database.migrate()
        with database.writing() as connection:
            register(connection, TOPICS, lambda topic: [0] * topic.partitions)
        yield database


def execute(database, statement):
    with database.writing() as connection:
        connection.execute(statement)


def totals(database):
    with database.reading() as connection:
        return {arm: counts for (_, arm), counts in read_totals(connection).items()}


class Holder:
    """Commits whatever it is given, wherever its offsets stand."""

    def __init__(self, database, name, partitions=(0, 1), settings=None):
        settings = settings or Settings()
        self.store, self._partition = PartitionStore(database, settings, name), partitions[0]
        self.store.take(partitions)
        self.share = self.store.load(SYSTEM_CLOCK)
        self._decoder = Decoder(settings)

    def read(self, impressions=(), clicks=()):
        for role, events in (("impressions", impressions), ("clicks", clicks)):
            if events := encoded(events):
                records = Records.of(
                    events, self.share.topics[role].offsets()[self._partition], WRITTEN_US
                )
                records.partition[:] = self._partition
                self.share.add(role, records, self._decoder.decode(records, role)[role])

    def settle(self):
        """The arguments of a commit."""
        delivery = self.store.delivery()
        self.share.receive(delivery.inbox)
        return self.share.settle(dict.fromkeys(TOPICS, EndOffsets({}))), delivery, []

    def commit(self, impressions=(), clicks=()):
        self.read(impressions, clicks)
        settled, *others = self.settle()
        self.store.commit(settled, *others)
        return settled.changes
