package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	etcd "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

var etcdServer = sync.OnceValues(func() (string, error) { return goTool("go.etcd.io/etcd/server/v3") })

// etcdStore keeps an event under one key. Its value starts with the retry ID, which a writer
// that finds the key taken would compare with its own.
type etcdStore struct{ client *etcd.Client }

func startEtcd(ctx context.Context, t *trial) (eventStore, error) {
	addrs, err := freeAddrs(6)
	if err != nil {
		return nil, err
	}
	members := fmt.Sprintf("n1=http://%s,n2=http://%s,n3=http://%s", addrs[3], addrs[4], addrs[5])
	for i, addr := range addrs[:3] {
		name, clients, peers := fmt.Sprint("n", i+1), "http://"+addr, "http://"+addrs[3+i]
		cmd := exec.Command(t.peerBinary, "--name", name, "--data-dir", filepath.Join(t.dir, name),
			"--listen-client-urls", clients, "--advertise-client-urls", clients,
			"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", members,
			// With HTTP on a port of its own, gRPC is served without a multiplexer in its way.
			"--listen-client-http-urls", "http://127.0.0.1:0", "--enable-grpc-gateway=false",
			"--max-txn-ops", fmt.Sprint(batchSize), "--log-level", "error")
		if err := t.spawn(name, cmd, syscall.SIGKILL); err != nil {
			return nil, err
		}
	}
	var store etcdStore
	next := 0
	err = eventually(ctx, 20*time.Millisecond, func() (err error) {
		next++
		store.client, err = dialEtcdLeader(ctx, addrs[next%3])
		return err
	})
	if err != nil {
		return nil, err
	}
	t.cleanup(func() { _ = store.client.Close() })
	return store, nil
}

func dialEtcdLeader(ctx context.Context, addr string) (*etcd.Client, error) {
	ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	client, err := etcd.New(etcd.Config{Endpoints: []string{addr}, Logger: zap.NewNop()})
	if err != nil {
		return nil, err
	}
	status, err := client.Status(ctx, addr)
	if err == nil && status.Leader != status.Header.MemberId {
		err = errors.New("no leader yet")
	}
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return client, nil
}

func etcdKey(e event) string { return fmt.Sprintf("event/%d/%08d", e.stream, e.revision) }

func etcdPut(e event) etcd.Op { return etcd.OpPut(etcdKey(e), newID()+string(e.data())) }

func (s etcdStore) write(ctx context.Context, e event, ops ...etcd.Op) error {
	reply, err := s.client.Txn(ctx).If(etcd.Compare(etcd.CreateRevision(etcdKey(e)), "=", 0)).Then(ops...).Commit()
	if err == nil && !reply.Succeeded {
		err = fmt.Errorf("%s exists", etcdKey(e))
	}
	return err
}

func (s etcdStore) append(ctx context.Context, e event) error { return s.write(ctx, e, etcdPut(e)) }

func (s etcdStore) commit(ctx context.Context, e event) error {
	data := string(e.data())
	return s.write(ctx, e, etcd.OpPut("document/"+e.name(), data), etcdPut(e), etcd.OpPut("job/"+newID(), data))
}

func (s etcdStore) committed(ctx context.Context) (documents, jobs int, err error) {
	count := func(prefix string) etcd.Op { return etcd.OpGet(prefix, etcd.WithPrefix(), etcd.WithCountOnly()) }
	reply, err := s.client.Txn(ctx).Then(count("document/"), count("job/")).Commit()
	if err != nil {
		return 0, 0, err
	}
	return int(reply.Responses[0].GetResponseRange().Count), int(reply.Responses[1].GetResponseRange().Count), nil
}

func (s etcdStore) load(ctx context.Context, events []event) error {
	for batch := range slices.Chunk(events, batchSize) {
		ops := make([]etcd.Op, len(batch))
		for i, e := range batch {
			ops[i] = etcdPut(e)
		}
		if _, err := s.client.Txn(ctx).Then(ops...).Commit(); err != nil {
			return err
		}
	}
	return nil
}

func (s etcdStore) visitRange(ctx context.Context, visit visitor, key string, options ...etcd.OpOption) (*etcd.GetResponse, error) {
	page, err := s.client.Get(ctx, key, options...)
	if err != nil {
		return nil, err
	}
	for _, kv := range page.Kvs {
		visit(kv.Value[idLength:])
	}
	return page, nil
}

func (s etcdStore) read(ctx context.Context, stream int, visit visitor) error {
	_, err := s.visitRange(ctx, visit, fmt.Sprintf("event/%d/", stream), etcd.WithPrefix())
	return err
}

// scan takes large pages, because etcd counts the rest of the range for each.
func (s etcdStore) scan(ctx context.Context, visit visitor) error {
	for from := "event/"; ; {
		page, err := s.visitRange(ctx, visit, from, etcd.WithRange(etcd.GetPrefixRangeEnd("event/")), etcd.WithLimit(20*batchSize))
		if err != nil || !page.More {
			return err
		}
		from = string(page.Kvs[len(page.Kvs)-1].Key) + "\x00"
	}
}
