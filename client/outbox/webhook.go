package outbox

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/keyload/keyload/client"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/idempotency"
)

const (
	// DefaultTimeout is how long a webhook has to answer.
	DefaultTimeout = 30 * time.Second
	// maxRetryAfter keeps one wrong header from shelving a message for good.
	maxRetryAfter = 24 * time.Hour
	// A snooze costs no attempt, so it is never short. After a bare 429 it is drawn from between these.
	minSnooze, maxSnooze = time.Second, 5 * time.Second
	// maxAnswerBytes is how much of an answer is read so that its connection can be used again.
	maxAnswerBytes = 64 << 10
)

// WebhookConfig says where and how to post messages.
type WebhookConfig struct {
	URL string
	// Secret, if set, signs each request as Standard Webhooks describes. It is base64, with or
	// without the prefix whsec_.
	Secret string
	// Timeout bounds each request. Default: DefaultTimeout.
	Timeout time.Duration
	// Transport, if set, makes the requests.
	Transport http.RoundTripper
}

// A Webhook posts each message's data to a URL.
type Webhook struct {
	url    string
	secret []byte
	http   *http.Client
}

// NewWebhook checks the configuration. Its errors, like those of Publish, quote neither the URL nor
// the secret.
func NewWebhook(config WebhookConfig) (*Webhook, error) {
	if u, err := url.Parse(config.URL); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return nil, commands.Validation.Errorf("the webhook's URL must start with http:// or https://, and name a host")
	}
	if config.Timeout < 0 {
		return nil, commands.Validation.Errorf("the webhook's timeout must not be negative")
	}
	secret, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(strings.TrimSpace(config.Secret), "whsec_"))
	if err != nil || config.Secret != "" && len(secret) == 0 {
		return nil, commands.Validation.Errorf("the webhook's secret must be base64, with or without whsec_ in front; make one with: openssl rand -base64 32")
	}
	if config.Transport == nil {
		config.Transport = &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: 256, IdleConnTimeout: time.Minute}
	}
	return &Webhook{url: config.URL, secret: secret, http: &http.Client{
		Transport: config.Transport,
		Timeout:   cmp.Or(config.Timeout, DefaultTimeout),
		// INVARIANT(webhook-follows-no-redirect): A message goes to the given URL only. Following
		// a redirect could leak it, or turn the POST into a GET whose 200 would acknowledge it.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// Publish is a Publisher. Any 2xx answer is success. A 429, or any other with Retry-After, snoozes the message.
func (w *Webhook) Publish(ctx context.Context, message Message) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.url, bytes.NewReader(message.Data))
	if err != nil {
		return err
	}
	id := cmp.Or(message.IdempotencyKey, idempotency.Unscoped(message.Partition, message.ID))
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "keyload-outbox")
	request.Header.Set("Idempotency-Key", id)
	request.Header.Set("Keyload-Message-Id", idempotency.Escape(message.ID))
	request.Header.Set("Keyload-Partition", idempotency.Escape(cmp.Or(message.Partition, commands.Default)))
	request.Header.Set("Keyload-Attempt", strconv.FormatUint(uint64(message.Attempt), 10))
	if len(w.secret) > 0 {
		timestamp := strconv.FormatInt(time.Now().Unix(), 10)
		mac := hmac.New(sha256.New, w.secret)
		fmt.Fprintf(mac, "%s.%s.%s", id, timestamp, message.Data)
		request.Header.Set("Webhook-Id", id)
		request.Header.Set("Webhook-Timestamp", timestamp)
		request.Header.Set("Webhook-Signature", "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	}
	response, err := w.http.Do(request)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("post to the webhook: %w", withURL.Err)
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, maxAnswerBytes) // The status is the whole answer.
	if response.StatusCode/100 == 2 {
		return nil
	}
	err = fmt.Errorf("the webhook answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	delay, given := retryAfter(response.Header.Get("Retry-After"))
	switch {
	case given:
		return fmt.Errorf("%w: %w", err, client.Snooze(max(delay, minSnooze)))
	case response.StatusCode == http.StatusTooManyRequests:
		return fmt.Errorf("%w: %w", err, client.Snooze(minSnooze+rand.N(maxSnooze-minSnooze)))
	}
	return err
}

// retryAfter reads seconds or a date.
func retryAfter(header string) (delay time.Duration, given bool) {
	if seconds, err := strconv.ParseUint(header, 10, 64); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(min(seconds, uint64(maxRetryAfter/time.Second))) * time.Second, true
	}
	date, err := http.ParseTime(header)
	return min(time.Until(date), maxRetryAfter), err == nil
}
