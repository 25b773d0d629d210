// Courses is an event-sourced service that enrols students. It takes one through a few courses, in
// the cluster that KEYLOAD_ADDR and KEYLOAD_KEY name.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keyload/keyload/client"
)

func main() {
	c, err := client.New(client.Config{})
	if err != nil {
		log.Fatal(err)
	}
	// Each run has a partition to itself.
	err = run(context.Background(), c.Partition("example-"+rand.Text()[:8]), os.Stdout)
	if err := errors.Join(err, c.Close()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, c *client.Client, out io.Writer) error {
	ctx, stop := context.WithTimeout(ctx, time.Minute)
	defer stop()
	s, err := newService(ctx, c)
	if err != nil {
		return err
	}
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error {
		return s.work(ctx, func(date string, counts day) { log.Printf("the report for %s: %+v", date, counts) })
	})
	both.Go(func() error {
		defer stop()
		return visit(ctx, s, "ada", out)
	})
	return both.Wait()
}

func visit(ctx context.Context, s *service, student string, out io.Writer) error {
	request := rand.Text()
	for _, course := range []string{"algebra", "botany", "chemistry", "drama", "economics", "french"} {
		if _, err := s.enrol(ctx, request+"-enrol-"+course, course, student); errors.Is(err, errTooMany) {
			fmt.Fprintf(out, "%s: %v\n", course, err)
		} else if err != nil {
			return err
		}
	}
	receipt, err := s.pay(ctx, request+"-pay", "botany", student)
	if err != nil {
		return err
	}
	for number, cursor := 1, ""; number == 1 || cursor != ""; number++ {
		page, err := s.bookingsOf(ctx, student, receipt, 3, cursor)
		if err != nil {
			return err
		}
		for _, b := range page.Items {
			fmt.Fprintf(out, "page %d: %s is %s\n", number, b.Data.Course, b.Data.Status)
		}
		cursor = page.Cursor
	}
	return nil
}
