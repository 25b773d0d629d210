package raftnode

import (
	"bytes"
	"encoding/hex"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/keyload/keyload/internal/logentry"
	"github.com/keyload/keyload/internal/secrets"
	"github.com/keyload/keyload/internal/store"
	"github.com/keyload/keyload/internal/watch"
	"github.com/keyload/keyload/raftnode/internal/folder"
	"github.com/keyload/keyload/raftnode/internal/transport"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // These tests mostly wait. The command line still overrides it.
	goleak.VerifyTestMain(m)
}

const patience = 60 * time.Second

// register is a machine of keys and values. "k=v" sets k unless it is set, and answers its value
// and the number of keys set before it. "-k" blanks the value. A key that starts with "heavy" ends its entry.
type register struct {
	flaws
	// before runs ahead of each command, and its error is the machine's.
	before   atomic.Pointer[func(command []byte) error]
	replaced atomic.Int64
	stamp    atomic.Int64
	// version is that of the last entry, and raises counts the entries that raised it.
	version, raises atomic.Uint32
}

// flaws are bugs in a register.
type flaws struct {
	// panics stops at each key that starts with "bad".
	panics bool
	// miswrites and misanswers go wrong at each key that starts with "odd".
	miswrites, misanswers bool
}

func (m *register) Apply(tx *store.Txn, entry logentry.Entry) ([][]byte, error) {
	m.stamp.Store(entry.Time.UnixNano())
	if m.version.Store(entry.Version); entry.Version > tx.Applied().ClusterVersion() {
		m.raises.Add(1)
	}
	outcomes := make([][]byte, len(entry.Commands))
	for i, command := range entry.Commands {
		key, value, _ := bytes.Cut(command, []byte("="))
		stored, err := tx.Get(key)
		stored = bytes.Clone(stored)
		if erased, ok := bytes.CutPrefix(key, []byte("-")); ok {
			tx.Put(erased, []byte("0:"))
		} else if stored == nil && slices.Contains(entry.Skipped, i) {
			stored = []byte("skipped")
			tx.Put(key, stored)
		} else if stored == nil && m.panics && bytes.HasPrefix(key, []byte("bad")) {
			return nil, &logentry.Panic{Command: i, Description: string(key), Cause: "a bug"}
		} else if stored == nil {
			stored = fmt.Appendf(nil, "%d:%s", tx.Append([]byte{1})-1, value)
			tx.Put(key, stored)
		}
		odd := bytes.HasPrefix(key, []byte("odd"))
		if odd && m.miswrites {
			tx.Put([]byte("stray"), nil)
		} else if odd && m.misanswers {
			stored = nil
		}
		tx.Keep()
		if before := m.before.Load(); before != nil {
			err = errors.Join(err, (*before)(command))
		}
		if err != nil {
			return nil, err
		}
		if outcomes[i] = bytes.Clone(stored[:min(len(stored), 32)]); bytes.HasPrefix(key, []byte("heavy")) {
			return outcomes[:i+1], nil
		}
	}
	return outcomes, nil
}

func (*register) Published()  {}
func (m *register) Replaced() { m.replaced.Add(1) }

func (m *register) onCommand(before func(command []byte) error) { m.before.Store(&before) }

// stall blocks the machine at its next command, until release is called or the test ends.
func (m *register) stall(t testing.TB) (reached <-chan struct{}, release func()) {
	arrived, gate := make(chan struct{}), make(chan struct{})
	arrive, release := sync.OnceFunc(func() { close(arrived) }), sync.OnceFunc(func() { close(gate) })
	t.Cleanup(release)
	m.onCommand(func([]byte) error {
		arrive()
		<-gate
		return nil
	})
	return arrived, release
}

func newRegister(*store.Store) Machine { return &register{} }

// port is a listener that keeps its address across restarts, and can turn callers away.
type port struct {
	net.Listener
	mu     sync.Mutex
	taker  *taker
	deaf   bool
	served []net.Conn
	// roundTrip is set before its node starts.
	roundTrip time.Duration
}

func newPort(t testing.TB) *port {
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	p := &port{Listener: l}
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for c, err := l.Accept(); err == nil; c, err = l.Accept() {
			p.pass(c)
		}
	}()
	return p
}

func (p *port) pass(c net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.taker != nil && !p.deaf {
		select {
		case p.taker.conns <- distantConn{c, p.roundTrip}:
			p.served = append(p.served, c)
			return
		case <-p.taker.closed:
		}
	}
	_ = c.Close()
}

// setDeaf breaks and refuses all connections to this port. Its node can still call others.
func (p *port) setDeaf(deaf bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.deaf = deaf
	for _, c := range p.served {
		_ = c.Close()
	}
	p.served = nil
}

func (p *port) take() net.Listener {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.taker = &taker{Listener: p.Listener, conns: make(chan net.Conn), closed: make(chan struct{})}
	return p.taker
}

type taker struct {
	net.Listener
	conns  chan net.Conn
	closed chan struct{}
}

func (l *taker) Accept() (net.Conn, error) {
	select {
	case c := <-l.conns:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *taker) Close() error {
	close(l.closed)
	return nil
}

// member is a node of a test's cluster, running or not.
type member struct {
	*Node
	t       testing.TB
	config  Config
	port    *port
	machine *register
	flaws   flaws        // Those of its next machine.
	skew    atomic.Int64 // Added to its wall clock.
}

type cluster struct {
	t       testing.TB
	secrets *secrets.Secrets
	tune    []func(*Config)
	nodes   []*member
}

func newSecrets(t testing.TB) *secrets.Secrets {
	dir := t.TempDir()
	check(t, secrets.Init(dir))
	s, err := secrets.Load(dir)
	check(t, err)
	return s
}

// smallLog makes cuts and snapshots happen after some tens of kilobytes.
func smallLog(c *Config) { c.LogBytes = 64 << 10 }

// plan returns a cluster whose nodes have not been started.
func plan(t testing.TB, size int, tune ...func(*Config)) *cluster {
	c := &cluster{t: t, secrets: newSecrets(t), tune: tune}
	for i := range size {
		c.add(fmt.Sprintf("n%d", i+1))
	}
	for _, m := range c.nodes {
		m.config.Peers = c.addrs()
	}
	return c
}

func launch(t testing.TB, size int, tune ...func(*Config)) *cluster {
	c := plan(t, size, tune...)
	c.start(c.nodes...)
	return c
}

func (c *cluster) addrs() (addrs []string) {
	for _, m := range c.nodes {
		addrs = append(addrs, m.port.Addr().String())
	}
	return addrs
}

func (c *cluster) add(name string) *member {
	m := &member{t: c.t, port: newPort(c.t), config: Config{
		Name: name, Dir: filepath.Join(c.t.TempDir(), name), Secrets: c.secrets, Peers: c.addrs(),
		GRPC: name + ":7400", HTTP: name + ":7401", Release: "v1", MaxVersion: 2, LogBytes: 1 << 20, MinFreeBytes: 1,
		Logger: slog.New(slog.NewTextHandler(c.t.Output(), nil)).With("node", name),
	}}
	m.config.wall = func() time.Time { return time.Now().Add(time.Duration(m.skew.Load())) }
	for _, tune := range c.tune {
		tune(&m.config)
	}
	c.t.Cleanup(m.stop)
	c.nodes = append(c.nodes, m)
	return m
}

func (m *member) open() error {
	m.machine = &register{flaws: m.flaws}
	return m.openWith(m.machine)
}

func (m *member) openWith(machine Machine) (err error) {
	m.config.Listener = m.port.take()
	m.Node, err = Open(m.config, func(*store.Store) Machine { return machine })
	return err
}

func (c *cluster) start(nodes ...*member) {
	c.t.Helper()
	for _, m := range nodes {
		check(c.t, m.open())
	}
	for _, m := range nodes {
		eventually(c.t, m.config.Name+" is ready", m.Ready)
	}
}

func (m *member) stop() {
	if m.Node != nil {
		check(m.t, m.Close())
		m.Node = nil
	}
}

// kill stops the node with no hand-over and no last checkpoint. Its store must be idle.
func (m *member) kill() {
	m.cancel()
	putBack := m.saveState()
	m.stop()
	putBack()
}

// saveState copies the store's folder as it is now, for putBack to put in its place.
func (m *member) saveState() (putBack func()) {
	state, saved := filepath.Join(m.config.Dir, folder.StateDir), filepath.Join(m.t.TempDir(), "saved")
	check(m.t, os.CopyFS(saved, os.DirFS(state)))
	return func() { check(m.t, errors.Join(os.RemoveAll(state), os.Rename(saved, state))) }
}

func (m *member) wipe() {
	m.stop()
	check(m.t, os.RemoveAll(m.config.Dir))
}

func (c *cluster) leader() (leader *member) {
	c.t.Helper()
	eventually(c.t, "there is a leader", func() bool {
		i := slices.IndexFunc(c.nodes, func(m *member) bool {
			return m.Node != nil && m.IsLeader() && m.cluster.Established(m.cluster.Leader())
		})
		if i >= 0 {
			leader = c.nodes[i]
		}
		return i >= 0
	})
	return leader
}

// lead makes this node the leader.
func (m *member) lead() {
	m.t.Helper()
	eventually(m.t, m.config.Name+" leads", func() bool { return m.Transfer(m.t.Context(), m.config.Name) == nil && m.IsLeader() })
}

// roles returns the leader and two other nodes.
func (c *cluster) roles() (leader, second, third *member) {
	leader = c.leader()
	others := slices.DeleteFunc(slices.Clone(c.nodes), func(m *member) bool { return m == leader })
	return leader, others[0], others[1]
}

// retry repeats what a busy machine can make fail for a while.
func retry(t testing.TB, try func() error) {
	t.Helper()
	err := try()
	for deadline := time.Now().Add(patience); (errors.Is(err, ErrUnavailable) || errors.Is(err, ErrUnknown)) && time.Now().Before(deadline); err = try() {
		time.Sleep(10 * time.Millisecond)
	}
	check(t, err)
}

func (m *member) write(command string) string {
	m.t.Helper()
	var result Result
	retry(m.t, func() (err error) {
		result, err = m.Propose(m.t.Context(), Command{Data: []byte(command)})
		return err
	})
	return string(result.Outcome)
}

// noise is text of this size that does not compress.
func noise(size int) string {
	random := make([]byte, size/2-1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	return "xx" + hex.EncodeToString(random)
}

// fill writes count values that take four kilobytes of the log.
func (m *member) fill(prefix string, count int) {
	m.t.Helper()
	for i := range count {
		m.write(fmt.Sprintf("%s%d=%s", prefix, i, noise(4<<10)))
	}
}

func (m *member) read(key string) string {
	m.t.Helper()
	retry(m.t, func() error {
		_, err := m.ReadBarrier(m.t.Context())
		return err
	})
	return m.peek(key)
}

// peek reads without a barrier.
func (m *member) peek(key string) string {
	m.t.Helper()
	view, err := m.Store().View()
	check(m.t, err)
	defer view.Close()
	value, err := view.Get([]byte(key))
	check(m.t, err)
	return string(value)
}

// roster lists the members that a node knows, with a star on each voter.
func (m *member) roster() string {
	status, err := m.Status(m.t.Context())
	check(m.t, err)
	var names []string
	for _, member := range status.Members {
		names = append(names, member.Name+map[bool]string{true: "*"}[member.Voter])
	}
	return strings.Join(names, " ")
}

// verify repeats a verification until every member but those that are down has given a digest.
func (m *member) verify(down ...string) (v Verification) {
	m.t.Helper()
	retry(m.t, func() (err error) {
		v, err = m.Verify(m.t.Context())
		for _, r := range v.Replicas {
			if r.Error != "" && !slices.Contains(down, r.Name) {
				return fmt.Errorf("%w: %s: %s", ErrUnavailable, r.Name, r.Error)
			}
		}
		return err
	})
	return v
}

func (m *member) failure() error {
	m.t.Helper()
	eventually(m.t, m.config.Name+" stops", func() bool { return m.Err() != nil })
	<-m.Done()
	return m.Err()
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func is(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

func says(t testing.TB, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got the error %v, want one that says %q", err, want)
	}
}

func eventually(t testing.TB, what string, met func() bool) {
	t.Helper()
	if !watch.Poll(t.Context(), patience, met) {
		t.Fatalf("gave up waiting until %s", what)
	}
}

// never fails if a condition comes true within a few election timeouts.
func never(t testing.TB, what string, met func() bool) {
	t.Helper()
	if watch.Poll(t.Context(), 6*transport.ElectionTimeout, met) {
		t.Fatal(what)
	}
}
