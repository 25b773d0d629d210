package outbox

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/keyload/keyload/client/internal/worker"
)

// post publishes one message to a receiver that serves it as given.
func post(t *testing.T, secret string, message Message, serve http.HandlerFunc) error {
	server := httptest.NewServer(serve)
	defer server.Close()
	hook, err := NewWebhook(WebhookConfig{URL: server.URL + "/hook?token=hush", Secret: secret})
	if err != nil {
		t.Fatal(err)
	}
	return hook.Publish(t.Context(), message)
}

func TestWebhookSignsWhatItSends(t *testing.T) {
	const body = `{"n":1.10,"s":"\u00e9"}`
	err := post(t, "whsec_c2VjcmV0\n", Message{ID: "m-1", Data: []byte(body)}, func(w http.ResponseWriter, r *http.Request) {
		got, _ := io.ReadAll(r.Body)
		mac := hmac.New(sha256.New, []byte("secret"))
		mac.Write([]byte("m-1." + r.Header.Get("Webhook-Timestamp") + "." + body))
		if string(got) != body || r.Method != http.MethodPost || r.Header.Get("Webhook-Id") != "m-1" ||
			r.Header.Get("Webhook-Signature") != "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)) {
			t.Errorf("got %s %s with %v", r.Method, got, r.Header)
		}
		w.WriteHeader(http.StatusAccepted)
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestIdempotencyKeys(t *testing.T) {
	for want, message := range map[string]Message{
		"given":          {ID: "a/1", IdempotencyKey: "given"},
		"a/1":            {ID: "a/1", Partition: "default"},
		"eu a/1":         {ID: "a/1", Partition: "eu"},
		"eu%20a/1":       {ID: "eu a/1"},
		"eu%2520a/1":     {ID: "eu%20a/1"},
		"%C3%A9 %20x%20": {ID: " x ", Partition: "é"},
	} {
		err := post(t, "", message, func(_ http.ResponseWriter, r *http.Request) {
			if got := r.Header.Get("Idempotency-Key"); got != want || r.Header.Get("Webhook-Signature") != "" {
				t.Errorf("got %v, want the key %q and no signature", r.Header, want)
			}
		})
		if err != nil {
			t.Error(err)
		}
	}
}

func TestWebhookFollowsNoRedirect(t *testing.T) {
	for _, status := range []int{301, 302, 303, 307, 308} {
		err := post(t, "", Message{ID: "m"}, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/hook" {
				http.Redirect(w, r, "/elsewhere", status)
			}
		})
		if err == nil {
			t.Errorf("%d counted as success", status)
		}
	}
}

func TestWebhookErrorsHoldNoSecret(t *testing.T) {
	errs := []error{post(t, "", Message{ID: "m"}, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })}
	for _, config := range []WebhookConfig{{URL: "hush"}, {URL: "http:///hush"}, {URL: "http://\x00hush"}, {URL: "http://127.0.0.1", Secret: "hush!"}, {URL: "http://127.0.0.1", Secret: "whsec_"}} {
		_, err := NewWebhook(config)
		errs = append(errs, err)
	}
	for i, err := range errs {
		if err == nil || strings.Contains(err.Error(), "hush") {
			t.Errorf("case %d: got %v", i, err)
		}
	}
}

func TestWhichAnswersSnooze(t *testing.T) {
	for _, c := range []struct {
		status      int
		retryAfter  string
		least, most time.Duration // zero for a failed attempt
	}{
		{429, "", time.Second, 5 * time.Second},
		{429, "120", 2 * time.Minute, 2 * time.Minute},
		{503, "0", time.Second, time.Second},
		{503, "Mon, 01 Jan 2001 00:00:00 GMT", time.Second, time.Second},
		{503, "Fri, 01 Jan 2500 00:00:00 GMT", 24 * time.Hour, 24 * time.Hour},
		{503, "99999999999999999999999", 24 * time.Hour, 24 * time.Hour},
		{503, "", 0, 0}, {503, "-5", 0, 0}, {503, "soon", 0, 0},
	} {
		err := post(t, "", Message{ID: "m"}, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", c.retryAfter)
			w.WriteHeader(c.status)
		})
		var snooze time.Duration
		if failure, ok := errors.AsType[*worker.Failure](err); ok && failure.Snooze {
			snooze = failure.Delay
		}
		if err == nil || snooze < c.least || snooze > c.most {
			t.Errorf("%+v: got %v, with a snooze of %v", c, err, snooze)
		}
	}
}
