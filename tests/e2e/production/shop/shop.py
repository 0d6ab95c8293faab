"""A shop. Each order is a row with a column for the version that took it, which the migration adds."""

import os
import time

import flask
import psycopg2
import redis

VERSION = os.environ["VERSION"]
app = flask.Flask(__name__)


def sql(statement):
    connection = psycopg2.connect(host="db", user="postgres")
    with connection, connection.cursor() as cursor:
        cursor.execute(statement)
        row = cursor.fetchone() if cursor.description else None
    connection.close()
    return row


@app.post("/orders")
def order():
    time.sleep(float(flask.request.args.get("sleep", 0)))
    sql(f"insert into orders ({VERSION}) values ('paid')")
    redis.Redis("cache").incr("orders")
    return f"{VERSION} {flask.request.headers['X-Forwarded-Proto']}\n"


@app.get("/orders")
def count():
    return str(sql("select count(*) from orders")[0])


if __name__ == "__main__":
    sql("create table if not exists orders (id serial)")
    sql(f"alter table orders add column if not exists {VERSION} text")
