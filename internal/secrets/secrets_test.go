package secrets

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fresh(t *testing.T) (dir string, s *Secrets) {
	dir = filepath.Join(t.TempDir(), "secrets")
	check(t, Init(dir))
	s, err := Load(dir)
	check(t, err)
	return dir, s
}

// shake returns what each side makes of a handshake.
func shake(t *testing.T, client, server *tls.Config) (clientErr, serverErr error) {
	l, err := tls.Listen("tcp", "127.0.0.1:0", server)
	check(t, err)
	defer l.Close()
	served := make(chan error)
	go func() {
		c, err := l.Accept()
		if err == nil {
			defer c.Close()
			err = c.(*tls.Conn).Handshake()
		}
		served <- err
	}()
	raw, err := net.Dial("tcp", l.Addr().String())
	check(t, err)
	defer raw.Close()
	return tls.Client(raw, client).Handshake(), <-served
}

func TestInitWritesPrivateFilesOnce(t *testing.T) {
	dir, s := fresh(t)
	for name, want := range map[string]fs.FileMode{".": 0o700, "admin.key": 0o600, "ca.pem": 0o600, "ca.key": 0o600} {
		info, err := os.Stat(filepath.Join(dir, name))
		check(t, err)
		if info.Mode().Perm() != want {
			t.Errorf("%s has mode %v, want %v", name, info.Mode().Perm(), want)
		}
	}
	if !regexp.MustCompile(`^kl_[a-z2-7]{26}$`).MatchString(s.AdminKey) || s.AdminKey == NewKey() {
		t.Errorf("the admin key is %q", s.AdminKey)
	}
	if err := Init(dir); !errors.Is(err, fs.ErrExist) {
		t.Fatalf("a second Init gave %v", err)
	}
	again, err := Load(dir)
	check(t, err)
	if again.AdminKey != s.AdminKey {
		t.Error("a second Init changed the admin key")
	}
}

func TestLoadRefusesIncompleteSecrets(t *testing.T) {
	other, _ := fresh(t)
	for name, spoil := range map[string]func(dir string) error{
		"no key":      func(dir string) error { return os.Remove(filepath.Join(dir, CAKeyFile)) },
		"empty admin": func(dir string) error { return os.Truncate(filepath.Join(dir, AdminKeyFile), 0) },
		"mixed up":    func(dir string) error { return os.Rename(filepath.Join(other, CAFile), filepath.Join(dir, CAFile)) },
	} {
		dir, _ := fresh(t)
		check(t, spoil(dir))
		if _, err := Load(dir); err == nil {
			t.Errorf("%s: loaded", name)
		}
	}
}

func TestOnlyHoldersOfTheSecretsArePeers(t *testing.T) {
	dir, s := fresh(t)
	twin, err := Load(dir)
	check(t, err)
	wrongClock := twin.PeerTLS()
	wrongClock.Time = func() time.Time { return time.Unix(-1e9, 0) }
	check(t, errors.Join(shake(t, wrongClock, s.PeerTLS())))

	_, stranger := fresh(t)
	clientPort, err := s.ServerTLS("localhost")
	check(t, err)
	for name, certs := range map[string][]tls.Certificate{"other secrets": {stranger.peer}, "client port": clientPort.Certificates} {
		outsider := s.PeerTLS()
		outsider.Certificates = certs
		if _, err := shake(t, outsider, s.PeerTLS()); !errors.Is(err, ErrStranger) {
			t.Errorf("%s as the caller: %v", name, err)
		}
		if err, _ := shake(t, s.PeerTLS(), outsider); !errors.Is(err, ErrStranger) {
			t.Errorf("%s as the one called: %v", name, err)
		}
	}
	anonymous := s.PeerTLS()
	anonymous.Certificates = nil
	if _, err := shake(t, anonymous, s.PeerTLS()); err == nil {
		t.Error("a caller without a certificate was taken")
	}
}

func TestServerCertificateNamesItsHostsAndNeverExpires(t *testing.T) {
	_, s := fresh(t)
	server, err := s.ServerTLS("db.example", "10.0.0.7")
	check(t, err)
	later := func() time.Time { return time.Now().AddDate(500, 0, 0) }
	for host, want := range map[string]bool{"db.example": true, "10.0.0.7": true, "other.example": false} {
		if err, _ := shake(t, &tls.Config{RootCAs: s.Roots(), ServerName: host, Time: later}, server); (err == nil) != want {
			t.Errorf("%s: %v", host, err)
		}
	}
}

func TestCertificateFilesAreReloaded(t *testing.T) {
	dir, s := fresh(t)
	certFile, keyFile := filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key")
	issue := func(host string) (writeCert, writeKey func()) {
		config, err := s.ServerTLS(host)
		check(t, err)
		key, err := x509.MarshalPKCS8PrivateKey(config.Certificates[0].PrivateKey)
		check(t, err)
		write := func(file, kind string, der []byte) func() {
			return func() { check(t, os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600)) }
		}
		return write(certFile, "CERTIFICATE", config.Certificates[0].Certificate[0]), write(keyFile, "PRIVATE KEY", key)
	}
	quiet := slog.New(slog.DiscardHandler)
	if _, err := FileTLS(certFile, keyFile, quiet); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("missing files gave %v", err)
	}
	writeCert, writeKey := issue("old.example")
	writeCert()
	writeKey()
	server, err := FileTLS(certFile, keyFile, quiet)
	check(t, err)
	serves := func(host string) {
		t.Helper()
		check(t, errors.Join(shake(t, &tls.Config{RootCAs: s.Roots(), ServerName: host}, server)))
	}
	writeCert, writeKey = issue("new.example")
	writeCert()
	serves("old.example")
	writeKey()
	serves("new.example")
}
