// Package secrets makes and loads what the members of one cluster share: the first admin key and a
// certificate authority, from which all TLS identities follow.
package secrets

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
)

// The files of a secrets folder.
const (
	AdminKeyFile = "admin.key"
	CAFile       = "ca.pem"
	CAKeyFile    = "ca.key"
)

const (
	keyPrefix    = "kl_"
	minKeyLength = 20
)

// Secrets is a loaded secrets folder.
type Secrets struct {
	// AdminKey is the API key that the principal "admin" starts with.
	AdminKey string

	ca   tls.Certificate
	peer tls.Certificate
}

// NewKey returns a fresh API key with 130 random bits.
func NewKey() string { return keyPrefix + strings.ToLower(rand.Text()) }

// LooksLikeKey reports whether text has the form of what NewKey returns.
func LooksLikeKey(text string) bool {
	return strings.HasPrefix(text, keyPrefix) && len(text) == len(NewKey())
}

// Init writes new secrets into dir, which it creates if needed. If dir already holds any of them,
// it changes nothing and returns an error that matches fs.ErrExist.
func Init(dir string) error {
	for _, name := range []string{AdminKeyFile, CAFile, CAKeyFile} {
		if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
			return fmt.Errorf("%s: %w; keep using these secrets, or name another folder", filepath.Join(dir, name), fs.ErrExist)
		}
	}
	certPEM, keyPEM, err := newCA()
	if err != nil {
		return fmt.Errorf("make a certificate authority: %w", err)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("make the secrets folder: %w", err)
	}
	files := map[string][]byte{CAKeyFile: keyPEM, CAFile: certPEM, AdminKeyFile: []byte(NewKey() + "\n")}
	for name, content := range files {
		if err := renameio.WriteFile(filepath.Join(dir, name), content, 0o600, renameio.WithTempDir(dir)); err != nil {
			for written := range files {
				_ = os.Remove(filepath.Join(dir, written)) // Half a set would block the next try.
			}
			return fmt.Errorf("write secrets: %w", err)
		}
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// Load reads the secrets in dir. If one is missing, the error matches fs.ErrNotExist.
func Load(dir string) (*Secrets, error) {
	s, err := load(dir)
	if err != nil {
		return nil, fmt.Errorf("read the secrets in %s: %w; copy the folder from another member, or make one for a new cluster with `keyload init`", dir, err)
	}
	return s, nil
}

func load(dir string) (*Secrets, error) {
	key, err := os.ReadFile(filepath.Join(dir, AdminKeyFile))
	if err != nil {
		return nil, err
	}
	s := &Secrets{AdminKey: strings.TrimSpace(string(key))}
	if len(s.AdminKey) < minKeyLength {
		return nil, fmt.Errorf("%s holds fewer than %d characters", AdminKeyFile, minKeyLength)
	}
	if s.ca, err = tls.LoadX509KeyPair(filepath.Join(dir, CAFile), filepath.Join(dir, CAKeyFile)); err != nil {
		return nil, err
	}
	if s.peer, err = peerIdentity(s.ca); err != nil {
		return nil, err
	}
	return s, nil
}

// Roots returns the pool with which a client verifies certificates from the cluster's authority.
func (s *Secrets) Roots() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(s.ca.Leaf)
	return pool
}

func newCA() (certPEM, keyPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template := timeless(pkix.Name{CommonName: "keyload cluster " + rand.Text()[:8]})
	template.IsCA, template.MaxPathLenZero = true, true
	template.KeyUsage = x509.KeyUsageCertSign
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), nil
}
