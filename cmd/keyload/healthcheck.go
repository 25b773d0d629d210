package main

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/keyload/keyload/cmd/keyload/internal/options"
	"github.com/keyload/keyload/server"
)

func healthcheckCommand() *cobra.Command {
	var address string
	cmd := &cobra.Command{
		Use:     "healthcheck",
		Short:   "Fail unless this machine's node is ready",
		Long:    "Asks the node's /readyz, with no key. It is for a container that has no curl.",
		Example: "  keyload healthcheck\n  keyload healthcheck --http :7401",
		Args:    cobra.NoArgs,
		RunE:    func(*cobra.Command, []string) error { return checkHealth(address) },
	}
	cmd.Flags().StringVar(&address, "http", server.DefaultHTTP, "the `ADDR` on which the node listens for HTTP")
	options.FromEnvironment(cmd.Flags(), "http")
	return cmd
}

func checkHealth(address string) error {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return options.Usagef("--http takes host:port, as serve does")
	}
	// The certificate may be for any name. Nothing secret is sent, and only a status is read.
	probe := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	target := "://" + net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port) + "/readyz"
	response, err := probe.Get("https" + target)
	if errors.Is(err, http.ErrSchemeMismatch) {
		response, err = probe.Get("http" + target)
	}
	if err != nil {
		return fmt.Errorf("the node does not answer: %w", err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the node is not ready (%s); its log and `keyload cluster status` say why", response.Status)
	}
	return nil
}
