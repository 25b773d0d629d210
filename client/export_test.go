package client

import "testing"

// Encrypts says whether an address would be reached by TLS, without reaching for it.
func Encrypts(t *testing.T, config Config, address string) bool {
	t.Setenv("KEYLOAD_CA", "")
	config.Key = "k"
	d, err := newDialer(config)
	if err != nil {
		t.Fatal(err)
	}
	return d.encrypts(address)
}
