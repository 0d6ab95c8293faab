"""A shop. Each request is an order, kept in PostgreSQL and counted in Redis."""

import http.server
import os
import signal
import socket
import sys
import threading

import psycopg2
import redis


def sql(statement):
    connection = psycopg2.connect(host="db", user="postgres", password=os.environ["PASSWORD"])
    with connection, connection.cursor() as cursor:
        cursor.execute(statement)
        row = cursor.fetchone() if cursor.description else None
    connection.close()
    return row


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/ready":
            answer = sql("select 1")[0]
        elif self.path == "/count":
            answer = sql("select count(*) from orders")[0]
        else:
            sql("insert into orders default values")
            redis.Redis("cache").incr("orders")
            answer = f"{os.environ['VERSION']} {socket.gethostname()}"
        body = str(answer).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if sys.argv[1] == "migrate":
    sql("create table if not exists orders (id serial)")
    sql(f"alter table orders add column if not exists {os.environ['VERSION']} text")
elif sys.argv[1] == "check":
    print(sql("select string_agg(column_name, ' ' order by ordinal_position) from information_schema.columns where table_name = 'orders'")[0])
else:
    server = http.server.ThreadingHTTPServer(("", 8000), Handler)
    server.daemon_threads = False
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=server.shutdown).start())
    server.serve_forever()
    server.server_close()
