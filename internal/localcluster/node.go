package localcluster

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
)

// A Node is one member. It keeps its addresses and its folder through restarts.
type Node struct {
	Name             string
	GRPC, HTTP, Raft string // Each is host:port.
	DataDir          string
	LogPath          string // Collects the output of all the node's processes.

	cluster *Cluster
	mu      sync.Mutex
	latest  *process
	binary  string
	flags   []string
}

type process struct {
	*os.Process
	exited chan struct{}
	err    error // Set before exited is closed.
}

var neverStarted = func() *process {
	p := &process{exited: make(chan struct{})}
	close(p.exited)
	return p
}()

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// signal ignores failure, which can only mean that the process has just exited.
func (p *process) signal(sig os.Signal) {
	if p.running() {
		_ = p.Signal(sig)
	}
}

func (n *Node) process() *process {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.latest == nil {
		return neverStarted
	}
	return n.latest
}

// Use gives the node another keyload, and flags beside its usual ones, from its next start on.
func (n *Node) Use(binary string, flags ...string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.binary, n.flags = binary, flags
}

// Start starts the node unless it is running. It does not wait for it to be ready.
func (n *Node) Start() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.latest != nil && n.latest.running() {
		return nil
	}
	log, err := os.OpenFile(n.LogPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	c := n.cluster
	cmd := exec.Command(n.binary, "serve",
		"--name", n.Name, "--data", n.DataDir, "--secrets", c.SecretsDir,
		"--grpc", n.GRPC, "--http", n.HTTP, "--raft", n.Raft,
		"--peers", strings.Join(c.addrs(func(n *Node) string { return n.Raft }), ","))
	cmd.Args = append(cmd.Args, n.flags...)
	cmd.Stdout, cmd.Stderr = log, log

	p := &process{exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Linux ties a child to the thread that started it, so that thread must last as long as the
		// child. It is never unlocked, and so ends with this goroutine.
		runtime.LockOSThread()
		wait, err := n.launch(cmd)
		started <- err
		if err == nil {
			p.err = wait()
			close(p.exited)
		}
	}()
	if err := <-started; err != nil {
		return fmt.Errorf("start %s: %w", n.Name, err)
	}
	p.Process, n.latest = cmd.Process, p
	return nil
}

func (n *Node) launch(cmd *exec.Cmd) (wait func() error, err error) {
	if prepare := n.cluster.config.Prepare; prepare != nil {
		if err := prepare(n, cmd); err != nil {
			return nil, err
		}
	}
	return startTied(cmd)
}

// Running reports whether the node's process is alive.
func (n *Node) Running() bool { return n.process().running() }

// Exited is closed once the node's latest process has ended.
func (n *Node) Exited() <-chan struct{} { return n.process().exited }

// PID gives the ID of the node's process, or 0 if it is not running.
func (n *Node) PID() int {
	if p := n.process(); p.running() {
		return p.Pid
	}
	return 0
}

// Signal sends sig to the node, if it is running.
func (n *Node) Signal(sig os.Signal) { n.process().signal(sig) }

// Kill ends the node as kill -9 does, and waits until it is gone.
func (n *Node) Kill() {
	p := n.process()
	p.signal(os.Kill)
	<-p.exited
}

// Stop sends SIGTERM and waits. It is an error if the node fails, or must be killed because ctx ends.
func (n *Node) Stop(ctx context.Context) error {
	p := n.process()
	if !p.running() {
		return nil
	}
	p.signal(syscall.SIGTERM)
	defer context.AfterFunc(ctx, func() { p.signal(os.Kill) })()
	if <-p.exited; p.err != nil {
		return fmt.Errorf("%s did not stop cleanly (%w); its log ends:\n%s", n.Name, p.err, n.LogTail())
	}
	return nil
}

// Wipe kills the node and deletes its data.
func (n *Node) Wipe() error {
	n.Kill()
	return os.RemoveAll(n.DataDir)
}

// WaitReady waits until the node votes and can serve. It fails if the node exits.
func (n *Node) WaitReady(ctx context.Context) error {
	return poll(ctx, func() (bool, error) { return n.checkReady(ctx) })
}

func (n *Node) checkReady(ctx context.Context) (done bool, err error) {
	if p := n.process(); !p.running() {
		return true, fmt.Errorf("%s is not running; its log ends:\n%s", n.Name, n.LogTail())
	}
	if _, err := n.probe(ctx, "/readyz", "", nil); err != nil {
		return false, fmt.Errorf("%s is not ready (see %s): %w", n.Name, n.LogPath, err)
	}
	return true, nil
}

// LogTail gives the last lines that the node wrote.
func (n *Node) LogTail() string {
	log, err := os.ReadFile(n.LogPath)
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(log)), "\n")
	return strings.Join(lines[max(0, len(lines)-15):], "\n")
}
