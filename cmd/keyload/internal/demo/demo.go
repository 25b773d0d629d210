// Package demo shows, on three real nodes, that a commit survives its leader.
package demo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/localcluster"
)

type order struct {
	Status string `json:"status"`
	Total  int    `json:"total"`
}

type email struct {
	Order string `json:"order"`
}

// Run tells the story on out. config needs no Dir: the nodes get a temporary one.
func Run(ctx context.Context, out io.Writer, config localcluster.Config) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	if config.Dir, err = os.MkdirTemp("", "keyload-demo-"); err != nil {
		return err
	}
	defer os.RemoveAll(config.Dir)

	fmt.Fprintln(out, "1. Starting three nodes in a temporary folder.")
	cluster, err := localcluster.Start(ctx, config)
	if err != nil {
		return err
	}
	defer cluster.Close()
	c, err := client.New(client.Config{Addresses: cluster.GRPCAddrs(), Key: cluster.AdminKey, Plaintext: true})
	if err != nil {
		return err
	}
	defer c.Close()

	d := demo{out, cluster, c}
	for _, step := range []func(context.Context) error{d.commitTwice, d.count, d.work} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	fmt.Fprintln(out, "\nThe demo stops its nodes and deletes their data. For a node of your own, run: keyload serve")
	return nil
}

type demo struct {
	out     io.Writer
	cluster *localcluster.Cluster
	client  *client.Client
}

func (d demo) placeOrder(ctx context.Context) ([]byte, error) {
	placed := &commands.NewEvent{Id: "e1", Type: "OrderPlaced", Data: []byte(`{"total":42}`)}
	receipt, err := d.client.Commit(ctx, "place-order-1",
		client.NewCollection[order](d.client, "orders").Put("order-1", order{"placed", 42}, client.Expect(0)),
		client.Raw(&commands.Mutation{Append: &commands.Append{Set: "orders", Stream: "order-1", Events: []*commands.NewEvent{placed}}}),
		client.NewQueue[email](d.client, "emails").Enqueue(email{"order-1"}, client.ID("confirm-1")))
	if err != nil {
		return nil, err
	}
	return commands.EncodeJSON(receipt)
}

func (d demo) commitTwice(ctx context.Context) error {
	fmt.Fprintln(d.out, "\n2. Placing an order. One commit writes a document, appends an event and enqueues a job.")
	first, err := d.placeOrder(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintf(d.out, "   %s\n", first)

	leader, err := d.cluster.Leader(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintf(d.out, "\n3. Killing the leader, %s, with SIGKILL.\n", leader.Name)
	leader.Kill()
	killed := time.Now()

	fmt.Fprintln(d.out, "\n4. Sending the same command again, as a caller would who had missed the reply.")
	second, err := d.placeOrder(ctx)
	if err != nil {
		return err
	}
	took := time.Since(killed).Round(time.Millisecond)
	fmt.Fprintf(d.out, "   %s\n", second)
	if !bytes.Equal(first, second) {
		return errors.New("the two receipts differ")
	}
	if leader, err = d.cluster.Leader(ctx); err != nil {
		return err
	}
	fmt.Fprintf(d.out, "   The receipt is identical, byte for byte. It came %v after the kill; %s leads now.\n", took, leader.Name)
	return nil
}

func (d demo) count(ctx context.Context) error {
	list, err := client.Call(ctx, d.client, commands.OpListResources, &commands.ListResourcesRequest{})
	if err != nil {
		return err
	}
	counts := map[string]uint64{}
	for _, resource := range list.Resources {
		counts[resource.Kind] += resource.Count
	}
	if counts["collection"] != 1 || counts["set"] != 1 || counts["queue"] != 1 {
		return fmt.Errorf("the cluster should hold one of each, and holds %v", counts)
	}
	fmt.Fprintln(d.out, "   Nothing happened twice: the cluster holds 1 document, 1 event and 1 job.")
	return nil
}

func (d demo) work(ctx context.Context) error {
	fmt.Fprintln(d.out, "\n5. Working the job, on the two nodes that are left.")
	err := client.NewQueue[email](d.client, "emails").Work(ctx, func(_ context.Context, job *client.Job[email]) error {
		fmt.Fprintf(d.out, "   Sending the confirmation for %s.\n", job.Data.Order)
		return nil
	}, client.UntilIdle())
	if err != nil {
		return err
	}
	queue, err := client.Call(ctx, d.client, commands.OpGetQueue, &commands.QueueRequest{Queue: "emails"})
	if err != nil {
		return err
	}
	if left := queue.Ready + queue.Scheduled + queue.Leased + queue.Dead; left > 0 {
		return errors.New("the job is still in its queue")
	}
	fmt.Fprintln(d.out, "   The job is acknowledged, and the queue is empty.")
	return nil
}
