package localcluster

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
)

// Fetch posts a JSON body, or gets if there is none. The key may be empty. Any status but 200 is
// an error.
func Fetch(ctx context.Context, via http.RoundTripper, url, key string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if body != nil {
		request.Method = http.MethodPost
		request.Header.Set("Content-Type", "application/json")
	}
	if key != "" {
		request.Header.Set("Authorization", "Bearer "+key)
	}
	response, err := via.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s answers %s: %s", url, response.Status, bytes.TrimSpace(reply))
	}
	return reply, err
}

var freshConnections = &http.Transport{DisableKeepAlives: true}

// probe gives up soon, so that a frozen node does not hide the others.
func (n *Node) probe(ctx context.Context, path, key string, body []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	return Fetch(ctx, freshConnections, "http://"+n.HTTP+path, key, body)
}
