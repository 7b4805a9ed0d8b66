package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/gimbal/gimbal/internal/base/backoff"
)

const (
	connectTimeout = 10 * time.Second
	maxRedirects   = 10
	maxAttempts    = 3   // in a row that get nowhere
	maxResumes     = 100 // of one file
)

// client makes requests that time out when the server falls silent.
type client struct {
	settings
	http     *http.Client
	progress Progress
	waited   time.Duration // at the server's request
}

func newClient(s settings, progress Progress) (*client, error) {
	home, err := url.Parse(s.endpoint)
	if err != nil || home.Host == "" || home.Scheme != "http" && home.Scheme != "https" {
		return nil, errors.New("HF_ENDPOINT is not a web address: set it to one such as " + defaultEndpoint + ", or unset it")
	}
	return &client{settings: s, progress: progress, http: &http.Client{
		Transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
			TLSHandshakeTimeout: connectTimeout,
			DisableCompression:  true, // sizes and ranges must count the file's own bytes
		},
		CheckRedirect: func(next *http.Request, via []*http.Request) error {
			// net/http would keep the token for a subdomain, another port or plain HTTP.
			if next.URL.Host != home.Host || next.URL.Scheme != home.Scheme {
				next.Header.Del("Authorization")
			}
			if len(via) > maxRedirects {
				return errors.New("too many redirects")
			}
			return nil
		},
	}}, nil
}

// host names the server without any password that the endpoint holds.
func (c *client) host() string {
	home, _ := url.Parse(c.endpoint) // newClient checked it
	return home.Host
}

// transient marks a failure that another attempt may not meet.
type transient struct{ error }

func (t transient) Unwrap() error { return t.error }

func isTransient(err error) bool { return errors.As(err, new(transient)) }

// refusal is an HTTP error status, with the hub's X-Error-Code.
type refusal struct {
	status int
	code   string
	wait   time.Duration // before another attempt, if the server says
}

func (r refusal) Error() string {
	return fmt.Sprintf("HTTP %d %s", r.status, http.StatusText(r.status))
}

func refusalIn(err error) refusal {
	r, _ := errors.AsType[refusal](err)
	return r
}

// do sends one request and, unless it is refused, hands the response to read.
func (c *client) do(ctx context.Context, method, path string, header http.Header, silence time.Duration, read func(*http.Response) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(silence, func() { cancel(fmt.Errorf("the server sent nothing for %v", silence)) })
	defer watchdog.Stop()
	request, err := http.NewRequestWithContext(ctx, method, c.endpoint+path, nil)
	if err != nil {
		return err
	}
	if header != nil {
		request.Header = header
	}
	request.Header.Set("User-Agent", "gimbal")
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return transient{errors.Unwrap(err)} // without the address, which may be signed
	}
	defer func() { _ = response.Body.Close() }()
	refused := refusal{status: response.StatusCode, code: response.Header.Get("X-Error-Code")}
	switch status := response.StatusCode; {
	case status == http.StatusRequestTimeout, status == http.StatusTooManyRequests, status >= 500 && status != http.StatusNotImplemented:
		refused.wait = askedWait(response.Header, time.Now())
		return transient{refused}
	case status != http.StatusOK && status != http.StatusPartialContent:
		return refused
	}
	response.Body = watchedBody{response.Body, func() { watchdog.Reset(silence) }}
	return read(response)
}

// watchedBody feeds the watchdog, and tells the network's errors from the disk's.
type watchedBody struct {
	io.ReadCloser
	alive func()
}

func (b watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.alive()
	if err != nil && !errors.Is(err, io.EOF) {
		err = transient{err}
	}
	return n, err
}

// retry repeats an attempt that fails transiently. One that advanced, or was told how long to wait, does not count against maxAttempts.
func (c *client) retry(ctx context.Context, attempt func() (advanced bool, err error)) error {
	for total, failures := 1, 0; ; total++ {
		advanced, err := attempt()
		if !isTransient(err) || total == maxResumes {
			return err
		}
		if refused := refusalIn(err); refused.wait > 0 {
			if err := c.obey(ctx, refused); err != nil {
				return err
			}
			continue
		}
		if failures++; advanced {
			failures = 1
		}
		if failures == maxAttempts {
			return err
		}
		if !backoff.Sleep(ctx, c.firstRetry*time.Duration(failures*failures), nil) {
			return ctx.Err()
		}
	}
}

// ask is a request for metadata, with retries.
func (c *client) ask(ctx context.Context, method, path string, read func(*http.Response) error) error {
	return c.retry(ctx, func() (bool, error) {
		return false, c.do(ctx, method, path, nil, c.metadataTimeout, read)
	})
}
