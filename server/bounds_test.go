package server_test

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"runtime/metrics"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc"

	"github.com/keyload/keyload/api"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/wire"
	"github.com/keyload/keyload/keyloadtest"
)

// The careless callers write raw bytes from one buffer, so that the heap is the node's own.
var blank = make([]byte, 16<<10)

const (
	largest   = commands.MaxMessageBytes
	oversized = 1 << 30
	bigRead   = `"set":"orders","stream":"big"`
)

// careless is a caller that sends something, and then neither finishes nor reads.
type careless struct {
	name      string
	transport transport
	send      func(conn net.Conn, u user)
}

// postAllButOne announces a body, and never sends its last byte.
func postAllButOne(size int) func(net.Conn, user) {
	return func(conn net.Conn, u user) {
		_, err := fmt.Fprintf(conn, "POST /v1/commit HTTP/1.1\r\nHost: node\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n", u.key, size)
		for left := min(size, largest) - 1; left > 0 && err == nil; left -= len(blank) {
			_, err = conn.Write(blank[:min(left, len(blank))])
		}
	}
}

func postAndNeverRead(path, body string) func(net.Conn, user) {
	return func(conn net.Conn, u user) {
		_, _ = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: node\r\nAuthorization: Bearer %s\r\nAccept: */*\r\n"+
			"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", path, u.key, len(body), body)
	}
}

// rawCalls opens gRPC calls on a new connection, and sends each the start of a message.
func rawCalls(conn net.Conn, u user, path string, calls, size int, start []byte) *http2.Framer {
	_, _ = io.WriteString(conn, http2.ClientPreface) // The first write that matters fails too.
	framer := http2.NewFramer(conn, conn)
	_ = framer.WriteSettings()
	for i := range calls {
		var block bytes.Buffer
		headers := hpack.NewEncoder(&block)
		for field := range slices.Chunk([]string{":method", "POST", ":scheme", "http", ":path", path, ":authority", "node",
			"content-type", "application/grpc", "authorization", "Bearer " + u.key}, 2) {
			_ = headers.WriteField(hpack.HeaderField{Name: field[0], Value: field[1], Sensitive: true})
		}
		id := uint32(2*i + 1)
		_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: block.Bytes(), EndHeaders: true})
		_ = framer.WriteData(id, len(start) == size && path != wire.SessionPath, append(binary.BigEndian.AppendUint32([]byte{0}, uint32(size)), start...))
	}
	return framer
}

func callAllButOne(path string, size int) func(net.Conn, user) {
	return func(conn net.Conn, u user) {
		framer := rawCalls(conn, u, path, 1, size, nil)
		// The node's second window update, or its refusal, shows that it has read the size.
		for updates := 0; updates < 2; {
			switch frame, err := framer.ReadFrame(); {
			case err != nil, frame.Header().Type == http2.FrameHeaders:
				return
			case frame.Header().Type == http2.FrameWindowUpdate:
				updates++
			}
		}
		for left := size - 1; left > 0 && framer.WriteData(1, false, blank[:min(left, len(blank))]) == nil; {
			left -= len(blank)
		}
	}
}

func callAndNeverRead(conn net.Conn, u user) {
	request := u.wireCall(1, "streams/read", bigRead).Request
	rawCalls(conn, u, commands.OpReadStream.Path, 1, len(request), request)
}

func sessionAndNeverRead(conn net.Conn, u user) {
	request := must((&wire.Calls{Calls: slices.Repeat([]*wire.Call{u.wireCall(1, "streams/read", bigRead)}, 4)}).MarshalVT())
	rawCalls(conn, u, wire.SessionPath, 1, len(request), request)
}

func withoutKey(send func(net.Conn, user)) func(net.Conn, user) {
	return func(conn net.Conn, u user) { send(conn, u.as("kl_wrong")) }
}

var (
	stalledPost   = careless{"stalled body", overHTTP, postAllButOne(largest)}
	stalledCall   = careless{"stalled message", overGRPC, callAllButOne(commands.OpCommit.Path, largest)}
	stalledHeader = careless{"stalled header", overHTTP, func(conn net.Conn, _ user) { _, _ = io.WriteString(conn, "POST /v1/commit HTTP/1.1\r\nHo") }}
	carelessness  = []careless{
		stalledPost,
		{"stalled body without a key", overHTTP, withoutKey(postAllButOne(largest))},
		{"oversized body", overHTTP, postAllButOne(oversized)},
		stalledHeader,
		{"unread reply", overHTTP, postAndNeverRead("/v1/streams/read", "{"+bigRead+"}")},
		{"unread tool result", overHTTP, postAndNeverRead("/mcp", `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"keyload_read_stream","arguments":{`+bigRead+`}}}`)},
		stalledCall,
		{"stalled session", overGRPC, callAllButOne(wire.SessionPath, largest)},
		{"stalled message without a key", overGRPC, withoutKey(callAllButOne(commands.OpCommit.Path, largest))},
		{"stalled health check", overGRPC, withoutKey(callAllButOne("/grpc.health.v1.Health/Check", largest))},
		{"oversized message", overGRPC, callAllButOne(commands.OpCommit.Path, oversized)},
		{"many stalled calls", overGRPC, func(conn net.Conn, u user) { rawCalls(conn, u, commands.OpCommit.Path, 100, 1000, nil) }},
		{"unread message", overGRPC, callAndNeverRead},
		{"unread session", overGRPC, sessionAndNeverRead},
	}
)

// crowd starts callers of the given kinds in turn, and returns what closes their connections.
func crowd(u user, size int, kinds ...careless) (conns []net.Conn, disperse func()) {
	var senders sync.WaitGroup
	for i := range size {
		address := u.node.GRPCAddr()
		if kinds[i%len(kinds)].transport == overHTTP {
			address = u.node.HTTPAddr()
		}
		conn := must(net.Dial("tcp", address))
		// Small buffers keep the test from filling the machine's.
		_, _ = conn.(*net.TCPConn).SetWriteBuffer(64<<10), conn.(*net.TCPConn).SetReadBuffer(64<<10)
		conns = append(conns, conn)
	}
	for i, conn := range conns {
		senders.Go(func() { kinds[i%len(kinds)].send(conn, u) })
	}
	return conns, func() {
		for _, conn := range conns {
			_ = conn.Close()
		}
		senders.Wait()
	}
}

// watchHeap returns what stops it and gives the highest size seen, garbage included.
func watchHeap() (peak func() uint64) {
	runtime.GC()
	runtime.GC() // Pools outlive one collection.
	stop, result := make(chan struct{}), make(chan uint64)
	go func() {
		sample, highest := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}, uint64(0)
		for ticks := time.Tick(5 * time.Millisecond); ; {
			metrics.Read(sample)
			highest = max(highest, sample[0].Value.Uint64()+sample[1].Value.Uint64())
			select {
			case <-ticks:
			case <-stop:
				result <- highest
				return
			}
		}
	}()
	return func() uint64 { close(stop); return <-result }
}

func TestAThousandCarelessConnections(t *testing.T) {
	admin := connect(t, keyloadtest.StartCluster(t, 1).Nodes[0])
	admin.commit(appendTo("big", "1", text(commands.MaxPayloadBytes)), appendTo("big", "2", text(commands.MaxPayloadBytes)))
	peak := watchHeap()
	_, disperse := crowd(admin, 1000, carelessness...)
	for until := time.Now().Add(3 * time.Second); time.Now().Before(until); time.Sleep(50 * time.Millisecond) {
		for _, d := range transports {
			same(t, "a small commit over "+string(d), admin.via(d).call("commit", mutations(enqueue("", "1"))).code, "")
			same(t, "a small read over "+string(d), admin.via(d).call("queues/get", `"queue":"jobs"`).code, "")
		}
	}
	for _, d := range transports {
		admin.via(d).ok("streams/read", bigRead)
	}
	highest := peak()
	if t.Logf("the heap reached %d MiB", highest>>20); highest > 1<<30 {
		t.Fail()
	}
	disperse()
	eventually(t, "nothing is held", func() bool { return admin.metric("held_bytes") == 0 })
}

func TestStalledSendersUseUpTheBudgetAndLoseIt(t *testing.T) {
	const size = 20 << 20
	for _, kind := range []careless{stalledPost, stalledCall} {
		t.Run(string(kind.transport), func(t *testing.T) {
			t.Parallel()
			admin := connect(t, keyloadtest.StartCluster(t, 1, limits(api.Limits{HeldBytes: size, Stall: time.Hour})).Nodes[0])
			_, disperse := crowd(admin, 8, kind)
			defer disperse()
			eventually(t, "the budget is used up", func() bool { return admin.metric("held_bytes") > size*0.8 })
			large := mutations(appendTo("o1", "1", text(1<<20)), appendTo("o1", "2", text(1<<20)), appendTo("o1", "3", text(1<<20)))
			eventually(t, "a large commit passes", func() bool {
				time.Sleep(200 * time.Millisecond)
				if held := admin.metric("held_bytes"); held > size*1.1 {
					t.Fatalf("the node holds %v bytes in a budget of %d", held, size)
				}
				return admin.call("commit", large).code == ""
			})
			// The commit may have had its turn before any sender had stalled for long enough.
			eventually(t, "evictions are counted", func() bool { return admin.metric("evicted_connections_total") > 0 })
		})
	}
}

func TestAReadThatDoesNotFitIsRefused(t *testing.T) {
	admin := connect(t, keyloadtest.StartCluster(t, 1, limits(api.Limits{HeldBytes: 256 << 10})).Nodes[0])
	for _, id := range []string{"1", "2"} {
		admin.commit(appendTo("big", id, text(150<<10)))
	}
	for _, d := range transports {
		same(t, "a read over "+string(d), admin.via(d).call("streams/read", bigRead).code, "Unavailable")
		admin.via(d).ok("streams/read", bigRead+`,"limit":1`)
	}
}

func TestReceivesTakeTurnsAtTheMemory(t *testing.T) {
	const receives = 12
	admin := connect(t, keyloadtest.StartCluster(t, 1, limits(api.Limits{HeldBytes: 256 << 10})).Nodes[0])
	for _, d := range transports {
		for i := range 2 * receives {
			admin.commit(enqueue(fmt.Sprint(d, i), text(150<<10)))
		}
		var calls sync.WaitGroup
		for range receives {
			worker := connect(t, admin.node).via(d)
			calls.Go(func() {
				got := worker.call("queues/receive", `"queue":"jobs","max":2,"lease":"1h"`)
				same(t, "a receive over "+string(d), got.code+got.get("deliveries.*.attempt"), "1 1")
			})
		}
		calls.Wait()
	}
}

func TestStalledRequestsTimeOut(t *testing.T) {
	t.Parallel()
	admin := connect(t, keyloadtest.StartCluster(t, 1, limits(api.Limits{Stall: time.Second})).Nodes[0])
	conns, disperse := crowd(admin, 2, careless{"", overHTTP, postAllButOne(100)}, stalledHeader)
	defer disperse()
	ctx, cancel := admin.context()
	defer cancel()
	silent := must(admin.conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true}, commands.OpCommit.Path))
	for _, conn := range conns {
		_ = conn.SetReadDeadline(time.Now().Add(patience))
	}

	same(t, "a stalled body", fromResponse(http.ReadResponse(bufio.NewReader(conns[0]), nil)).code, "Unavailable")
	_, err := io.ReadAll(conns[1])
	same(t, "a stalled header is closed", err, nil)
	same(t, "a call that sends nothing ends", silent.RecvMsg(new(commands.Receipt)) != nil, true)
	same(t, "by the node's doing", ctx.Err(), nil)
}
