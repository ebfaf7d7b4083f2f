import time

from tests.support.deployment import eventually


def waits_for(worker, what):
    eventually(lambda: what in worker.get("/readyz")[1])
    return f"waiting: {what}" in worker.log and worker.get("/healthz")[0] == 200


def test_worker_outlasts_postgres_being_away(private_postgres, bootstrap, deploy, site_of):
    deployment = deploy(bootstrap, private_postgres.url)
    site = site_of(deployment)
    private_postgres.stop()
    worker = deployment.start(kafka={"client": {"max.poll.interval.ms": 4000}})
    site.send()
    assert waits_for(worker, "database")
    private_postgres.start()
    assert site.is_counted()

    site.send()
    private_postgres.kill()
    site.send()
    assert waits_for(worker, "database")
    time.sleep(6)  # longer than the poll interval
    private_postgres.start()
    assert site.is_exact()

    private_postgres.stop()
    assert waits_for(worker, "database")
    assert worker.stop() == 0


def test_worker_outlasts_kafka_being_away(private_kafka, database_url, deploy, site_of):
    deployment = deploy(private_kafka.bootstrap, database_url)
    site = site_of(deployment)
    site.send()
    private_kafka.stop()
    worker = deployment.start()
    assert waits_for(worker, "Kafka")
    private_kafka.start()
    assert site.is_counted()

    site.send()
    private_kafka.kill()
    assert waits_for(worker, "Kafka")
    private_kafka.start()
    site.send()
    assert site.is_exact()

    private_kafka.stop()
    assert waits_for(worker, "Kafka")
    assert worker.stop() == 0


def test_worker_waits_for_its_input_topics(deployment, site):
    deployment.delete_topic("clicks")
    worker = deployment.start()
    assert waits_for(worker, f"Kafka: cannot find topic {deployment.topic('clicks')}")
    deployment.create_topic("clicks", 1)
    site.send()
    assert site.is_exact()
