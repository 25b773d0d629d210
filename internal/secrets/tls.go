package secrets

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync"
	"time"
)

// ErrStranger is why a handshake with a node that holds other secrets fails.
var ErrStranger = errors.New("the other node holds different secrets; give every member a copy of the same secrets folder")

// timeless returns a template that is valid whatever any clock says. The last second of 9999 is
// how RFC 5280 spells "never expires".
func timeless(subject pkix.Name) *x509.Certificate {
	return &x509.Certificate{
		Subject:               subject,
		NotBefore:             time.Unix(0, 0),
		NotAfter:              time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
	}
}

// peerIdentity derives the one key that all members prove to each other. It is outside the
// authority's chain, so no certificate that the authority signs can pass for a member.
func peerIdentity(ca tls.Certificate) (tls.Certificate, error) {
	secret, err := x509.MarshalPKCS8PrivateKey(ca.PrivateKey)
	if err != nil {
		return tls.Certificate{}, err
	}
	seed, err := hkdf.Key(sha256.New, secret, nil, "keyload peer identity", ed25519.SeedSize)
	if err != nil {
		return tls.Certificate{}, err
	}
	key := ed25519.NewKeyFromSeed(seed)
	template := timeless(pkix.Name{CommonName: "keyload peer"})
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return tls.Certificate{}, err
	}
	leaf, err := x509.ParseCertificate(der)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}

// PeerTLS returns the mutual-TLS settings for both ends of a connection between members.
func (s *Secrets) PeerTLS() *tls.Config {
	return &tls.Config{
		MinVersion:                  tls.VersionTLS13,
		Certificates:                []tls.Certificate{s.peer},
		ClientAuth:                  tls.RequireAnyClientCert,
		InsecureSkipVerify:          true, //nolint:gosec // VerifyConnection pins the key instead.
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			// INVARIANT(peers-share-secrets): Only a holder of this cluster's secrets is a peer.
			if !bytes.Equal(state.PeerCertificates[0].RawSubjectPublicKeyInfo, s.peer.Leaf.RawSubjectPublicKeyInfo) {
				return ErrStranger
			}
			return nil
		},
	}
}

// ServerTLS returns settings for a client port, with a certificate from the cluster's authority
// for the given host names and IP addresses.
func (s *Secrets) ServerTLS(hosts ...string) (*tls.Config, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := timeless(pkix.Name{CommonName: "keyload node"})
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else if host != "" {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, s.ca.Leaf, key.Public(), s.ca.PrivateKey)
	if err != nil {
		return nil, fmt.Errorf("make a certificate for %q: %w", hosts, err)
	}
	cert := tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
	return &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{cert}}, nil
}

// FileTLS returns settings for a client port from the user's own certificate and key. Each new
// connection gets what the files hold then; while they are not a valid pair, the last valid pair
// stays in use.
func FileTLS(certFile, keyFile string, log *slog.Logger) (*tls.Config, error) {
	pair := &filePair{certFile: certFile, keyFile: keyFile}
	if _, err := pair.current(); err != nil {
		return nil, fmt.Errorf("load %s and %s: %w; they must be a PEM certificate and its key", certFile, keyFile, err)
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			cert, err := pair.current()
			if err != nil {
				log.Warn("the changed certificate files cannot be used; serving the previous certificate", "error", err)
			}
			return cert, nil
		},
	}, nil
}

type filePair struct {
	certFile, keyFile string

	mu              sync.Mutex
	certPEM, keyPEM []byte
	cert            *tls.Certificate
}

// current returns the last valid pair, and an error once for each change that is not valid. It
// compares contents, which costs far less than the handshake and cannot miss a change.
func (p *filePair) current() (*tls.Certificate, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	certPEM, certErr := os.ReadFile(p.certFile)
	keyPEM, keyErr := os.ReadFile(p.keyFile)
	if p.cert != nil && bytes.Equal(certPEM, p.certPEM) && bytes.Equal(keyPEM, p.keyPEM) {
		return p.cert, nil
	}
	p.certPEM, p.keyPEM = certPEM, keyPEM
	if err := errors.Join(certErr, keyErr); err != nil {
		return p.cert, err
	}
	cert, err := tls.X509KeyPair(certPEM, keyPEM)
	if err == nil {
		p.cert = &cert
	}
	return p.cert, err
}
