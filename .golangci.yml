version: "2"

run:
  build-tags: [faults, browser, python, history, deploy, seaweedfs]

linters:
  default: standard
  enable: [depguard, errorlint, misspell, nolintlint, revive, unconvert, usestdlibvars]
  settings:
    misspell:
      ignore-rules: [cancelled, cancelling]
    depguard:
      rules:
        # Imports run one way: cmd → server → api → raftnode → snapshot, fsm → store.
        client:
          files: ["${base-path}/client/**", "${base-path}/commands/**", "${base-path}/internal/wire/**", "${base-path}/internal/schema/**", "!$test"]
          deny:
            - {pkg: github.com/keyload/keyload/server, desc: a service that uses the client links no server}
            - {pkg: github.com/keyload/keyload/api, desc: a service that uses the client links no server}
            - {pkg: github.com/keyload/keyload/raftnode, desc: a service that uses the client links no Raft}
            - {pkg: github.com/keyload/keyload/archive, desc: a service that uses the client links no S3 library}
            - {pkg: github.com/keyload/keyload/fsm, desc: a service that uses the client links no bbolt}
            - {pkg: github.com/keyload/keyload/snapshot, desc: a service that uses the client links no bbolt}
            - {pkg: github.com/keyload/keyload/internal/store, desc: a service that uses the client links no bbolt}
        api:
          files: ["${base-path}/api/**", "!$test"]
          deny:
            - {pkg: github.com/keyload/keyload/server, desc: the server is above the API}
        raftnode:
          files: ["${base-path}/raftnode/**", "${base-path}/snapshot/**", "${base-path}/internal/store/**", "!$test"]
          deny:
            - {pkg: github.com/keyload/keyload/server, desc: replication and storage know no domain}
            - {pkg: github.com/keyload/keyload/api, desc: replication and storage know no domain}
            - {pkg: github.com/keyload/keyload/fsm, desc: replication and storage know no domain}
            - {pkg: github.com/keyload/keyload/commands, desc: replication and storage know no domain}
            - {pkg: github.com/keyload/keyload/internal/wire, desc: replication and storage know no domain}
            - {pkg: github.com/keyload/keyload/internal/schema, desc: replication and storage know no domain}
        fsm:
          files: ["${base-path}/fsm/**", "!$test"]
          deny:
            - {pkg: github.com/keyload/keyload/server, desc: the state machine is below the server}
            - {pkg: github.com/keyload/keyload/api, desc: the state machine is below the API}
            - {pkg: github.com/keyload/keyload/raftnode, desc: the state machine knows no Raft}
            - {pkg: math/rand, desc: every replica must decide alike}
            - {pkg: crypto/rand, desc: every replica must decide alike}
            - {pkg: net, desc: every replica must decide alike}
  exclusions:
    presets: [comments, std-error-handling]

formatters:
  enable: [gofmt]
