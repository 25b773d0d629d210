package conn

import (
	"crypto/tls"
	"testing"
)

// encrypts says whether an address would be reached by TLS, without reaching for it.
func encrypts(t *testing.T, config Config, address string) bool {
	t.Setenv("KEYLOAD_CA", "")
	config.Key = "k"
	d, err := newDialer(config)
	if err != nil {
		t.Fatal(err)
	}
	return d.encrypts(address)
}

func TestKeyLeavesLoopbackOnlyInsideTLS(t *testing.T) {
	for address, want := range map[string]bool{
		"127.0.0.1:1": false, "127.9.9.9:1": false, "[::1]:1": false, "localhost:1": false,
		"192.0.2.1:1": true, "[2001:db8::1]:1": true, "db.example:1": true, "localhost.example:1": true, "127.0.0.1.example:1": true,
	} {
		if got := encrypts(t, Config{}, address); got != want {
			t.Errorf("%s: TLS is %v", address, got)
		}
		if encrypts(t, Config{Plaintext: true}, address) || !encrypts(t, Config{TLS: &tls.Config{}}, address) {
			t.Errorf("%s: the user's choice is not followed", address)
		}
	}
}
