package hub

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/gimbal/gimbal/internal/base/backoff"
)

// maxWaits is how long one download may wait, in all, because the server asks. The hub counts requests in windows of 5 minutes.
const maxWaits = 15 * time.Minute

// A RateLimit header lists policies such as `"resolvers";r=0;t=55`: the requests remaining, and the seconds until there are more.
var (
	exhaustedPattern = regexp.MustCompile(`;\s*r\s*=\s*0\s*(;|$)`)
	resetPattern     = regexp.MustCompile(`;\s*t\s*=\s*(\d+)`)
)

// askedWait returns the longest wait that a refusal's headers ask for, or zero.
func askedWait(header http.Header, now time.Time) (wait time.Duration) {
	if serverNow, err := http.ParseTime(header.Get("Date")); err == nil {
		now = serverNow
	}
	retryAfter := header.Get("Retry-After")
	if at, err := http.ParseTime(retryAfter); err == nil {
		wait = at.Sub(now)
	}
	wait = max(wait, parseSeconds(retryAfter))
	for policy := range strings.SplitSeq(strings.Join(header.Values("RateLimit"), ","), ",") {
		if reset := resetPattern.FindStringSubmatch(policy); reset != nil && exhaustedPattern.MatchString(policy) {
			wait = max(wait, parseSeconds(reset[1]))
		}
	}
	return wait
}

func parseSeconds(text string) time.Duration {
	seconds, _ := strconv.ParseUint(text, 10, 32) // It gives 0 for what is no number, and its most for too large a one.
	return time.Duration(seconds) * time.Second
}

// obey waits as long as the server asked, unless that would go past the limit.
func (c *client) obey(ctx context.Context, refused refusal) error {
	wait := max(refused.wait, time.Second)
	if wait > c.maxWaits-c.waited {
		return fmt.Errorf("%s asks for a wait of %v (%w), and a download waits at most %v in all: run the command again after that, which resumes; "+
			"with HF_TOKEN set, the hub allows more requests", c.host(), wait.Round(time.Second), refused, c.maxWaits)
	}
	c.waited += wait
	c.progress(fmt.Sprintf("waiting %v, as %s asks (%v)", wait.Round(time.Second), c.host(), refused), 0, 0)
	if !backoff.Sleep(ctx, wait, nil) {
		return ctx.Err()
	}
	return nil
}
