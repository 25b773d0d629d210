# Three nodes on one machine. See docs/deploy.md.
name: keyload

x-image: &image
  image: keyload
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *image
  restart: unless-stopped
  stop_grace_period: 1m
  tmpfs: ["/tmp:mode=1777"]
  environment:
    KEYLOAD_SECRETS: /etc/keyload
    KEYLOAD_PEERS: db1:7402,db2:7402,db3:7402

services:
  init:
    <<: *image
    profiles: [init]
    command: [init, /etc/keyload]
    volumes: ["secrets:/etc/keyload"]
  db1:
    <<: *node
    command: [serve, --name=db1, --advertise=db1]
    ports: ["127.0.0.1:7400:7400", "127.0.0.1:7401:7401"]
    volumes: ["db1:/var/lib/keyload", "secrets:/etc/keyload:ro"]
  db2:
    <<: *node
    command: [serve, --name=db2, --advertise=db2]
    ports: ["127.0.0.1:7410:7400", "127.0.0.1:7411:7401"]
    volumes: ["db2:/var/lib/keyload", "secrets:/etc/keyload:ro"]
  db3:
    <<: *node
    command: [serve, --name=db3, --advertise=db3]
    ports: ["127.0.0.1:7420:7400", "127.0.0.1:7421:7401"]
    volumes: ["db3:/var/lib/keyload", "secrets:/etc/keyload:ro"]

volumes:
  secrets:
  db1:
  db2:
  db3:
