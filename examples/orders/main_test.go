package main

import (
	"strings"
	"testing"

	"github.com/keyload/keyload/keyloadtest"
)

func TestOrders(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), keyloadtest.Start(t), &out); err != nil {
		t.Fatal(err)
	}
	const want = `published {"Order":"order-1","Status":"paid"}
summary of order-1: {Status:paid Total:42}
published {"Order":"order-2","Status":"expired"}
summary of order-2: {Status:expired Total:7}
paying late: the order is not waiting for payment
`
	if out.String() != want {
		t.Errorf("got:\n%swant:\n%s", &out, want)
	}
}
