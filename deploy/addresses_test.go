//go:build deploy

package deploy_test

import (
	"context"
	"fmt"
	"net"
	"sync"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/internal/secrets"
	"github.com/keyload/keyload/server"
)

// serveNames has this process resolve names by a map, from a name with its final dot to an IPv4 address.
func serveNames(t *testing.T) *sync.Map {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	check(t, err)
	names, usual := new(sync.Map), net.DefaultResolver
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("udp", socket.LocalAddr().String())
	}}
	t.Cleanup(func() { net.DefaultResolver, _ = usual, socket.Close() })
	go func() {
		for packet := make([]byte, 1500); ; {
			var m dnsmessage.Message
			size, from, err := socket.ReadFrom(packet)
			if err != nil || m.Unpack(packet[:size]) != nil {
				return
			}
			m.Response, m.Authoritative = true, true
			if ip, known := names.Load(m.Questions[0].Name.String()); known && m.Questions[0].Type == dnsmessage.TypeA {
				header := dnsmessage.ResourceHeader{Name: m.Questions[0].Name, Class: dnsmessage.ClassINET}
				m.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.AResource{A: ip.([4]byte)}}}
			}
			reply, _ := m.Pack()
			_, _ = socket.WriteTo(reply, from)
		}
	}()
	return names
}

func TestNodesComeBackAtNewAddresses(t *testing.T) {
	names, dir, ctx := serveNames(t), t.TempDir(), patient(t)
	check(t, secrets.Init(dir))
	_, grpcPort, _ := net.SplitHostPort(freeAddr(t))
	_, raftPort, _ := net.SplitHostPort(freeAddr(t))
	all := func(port string) []string {
		return []string{"db0.test:" + port, "db1.test:" + port, "db2.test:" + port}
	}
	var nodes [3]*server.Server
	start := func(i int, last byte) {
		name, ip := fmt.Sprint("db", i), fmt.Sprintf("127.0.0.%d:", last)
		names.Store(name+".test.", [4]byte{127, 0, 0, last})
		node, err := server.Start(server.Config{
			Name: name, Advertise: name + ".test", Data: dir + "/" + name, Secrets: dir, Peers: all(raftPort),
			GRPC: ip + grpcPort, HTTP: ip + "0", Raft: ip + raftPort, MinFreeBytes: 1,
		})
		check(t, err)
		t.Cleanup(func() { _ = node.Close() })
		nodes[i] = node
	}
	for i := range nodes {
		start(i, byte(10+i))
	}
	c, err := client.New(client.Config{Addresses: all(grpcPort), Key: nodes[0].AdminKey(), Plaintext: true})
	check(t, err)
	defer c.Close()

	for i := range nodes {
		check(t, enqueue(ctx, c, 1))
		check(t, nodes[i].Close())
		start(i, byte(20+i))
		check(t, nodes[i].WaitReady(ctx))
	}
	// Now each gets the address that another had.
	for _, node := range nodes {
		check(t, node.Close())
	}
	for i := range nodes {
		start(i, byte(20+(i+1)%3))
	}
	for _, node := range nodes {
		check(t, node.WaitReady(ctx))
	}
	expectReady(t, c, 3)
}
