package hub

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"
)

func TestAskedWait(t *testing.T) {
	now := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	for _, c := range []struct {
		header http.Header
		want   time.Duration
	}{
		{http.Header{}, 0},
		{http.Header{"Retry-After": {"120"}}, 120},
		{http.Header{"Retry-After": {"-5"}}, 0},
		{http.Header{"Retry-After": {"soon"}}, 0},
		{http.Header{"Retry-After": {"99999999999999999999"}}, 1<<32 - 1},
		{http.Header{"Retry-After": {"Fri, 02 Jan 2026 03:05:05 GMT"}}, 60},
		{http.Header{"Retry-After": {"Fri, 02 Jan 2026 03:00:00 GMT"}}, 0},
		{http.Header{"Retry-After": {"Fri, 02 Jan 2026 03:00:00 GMT"}, "Date": {"Fri, 02 Jan 2026 02:59:30 GMT"}}, 30},
		{http.Header{"Ratelimit": {`"resolvers";r=0;t=55`}}, 55},
		{http.Header{"Ratelimit": {`"api";r=499;t=200`}}, 0},
		{http.Header{"Ratelimit": {`"day"; r=70; t=9000, "minute"; t=7; r=0`}, "Retry-After": {"3"}}, 7},
	} {
		if got := askedWait(c.header, now); got != c.want*time.Second {
			t.Errorf("%v: got %v, want %d s", c.header, got, c.want)
		}
	}
}

func FuzzAskedWait(f *testing.F) {
	f.Add("120", `"api";r=0;t=55`, "Fri, 02 Jan 2026 02:59:30 GMT")
	f.Fuzz(func(t *testing.T, retryAfter, rateLimit, date string) {
		if wait := askedWait(http.Header{"Retry-After": {retryAfter}, "Ratelimit": {rateLimit}, "Date": {date}}, time.Unix(0, 0)); wait < 0 {
			t.Errorf("got %v", wait)
		}
	})
}

// limit refuses the first requests that match, and fails the test if any comes before the second that it asked for is over.
func (h *fakeHub) limit(t *testing.T, times int, matches func(*http.Request) bool, header, value string) {
	var mu sync.Mutex
	var until time.Time
	h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		mu.Lock()
		defer mu.Unlock()
		if time.Now().Before(until) {
			t.Errorf("%s %s came during the wait", r.Method, r.URL.Path)
		}
		if times == 0 || !matches(r) {
			return false
		}
		times, until = times-1, time.Now().Add(time.Second)
		w.Header().Set(header, value)
		w.WriteHeader(http.StatusTooManyRequests)
		return true
	}
}

func TestWaitsAreObeyedAndAnnounced(t *testing.T) {
	for name, c := range map[string]struct {
		times         int
		matches       func(*http.Request) bool
		header, value string
	}{
		"at the start": {maxAttempts, func(*http.Request) bool { return true }, "Retry-After", "1"},
		"the listing":  {1, func(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, "/api/") }, "RateLimit", `"api";r=0;t=1`},
		"the weights":  {1, wantsWeights, "RateLimit", `"resolvers";r=0;t=1`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h, told := newHub(t), 0
			h.limit(t, c.times, c.matches, c.header, c.value)
			_, err := fetch(t.Context(), h.settings, testModel, func(step string, _, _ int64) { told += strings.Count(step, "waiting 1s") })
			if check(t, err); told != c.times {
				t.Errorf("told of %d waits out of %d", told, c.times)
			}
		})
	}
}

func TestWaitsHaveALimit(t *testing.T) {
	t.Parallel()
	h := newHub(t)
	h.limit(t, 1, wantsWeights, "Retry-After", "3600")
	h.mustFail(t, testModel, "asks for a wait of 1h0m0s")

	h = newHub(t)
	h.maxWaits = time.Second
	h.limit(t, 2, wantsWeights, "Retry-After", "1")
	h.mustFail(t, testModel, "run the command again after that")
	time.Sleep(time.Second)
	h.mustFetch(t, testModel)

	h = newHub(t)
	h.limit(t, 1, wantsWeights, "Retry-After", "600")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := fetch(ctx, h.settings, testModel, func(step string, _, _ int64) {
		if strings.HasPrefix(step, "waiting") {
			cancel()
		}
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("cancelling a wait gave %v", err)
	}
}
