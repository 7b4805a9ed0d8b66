package hub

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	defaultEndpoint = "https://huggingface.co"
	defaultTimeout  = 20 * time.Second
	maxTimeout      = 10 * time.Minute
)

type settings struct {
	endpoint, cache, token string
	offline                bool
	// The longest silences while asking about a file and while downloading it.
	metadataTimeout, downloadTimeout time.Duration
	firstRetry, maxWaits             time.Duration
}

func readSettings(getenv func(string) string) settings {
	env := func(name string) string { return strings.TrimSpace(getenv(name)) }
	path := func(name string) string { return expandHome(os.Expand(env(name), getenv)) }
	under := func(parent, name string) string {
		if parent == "" {
			return ""
		}
		return filepath.Join(parent, name)
	}
	userHome, _ := os.UserHomeDir() // without one, fetch asks for HF_HOME
	home := cmp.Or(path("HF_HOME"), under(cmp.Or(path("XDG_CACHE_HOME"), under(userHome, ".cache")), "huggingface"))
	saved, _ := os.ReadFile(cmp.Or(path("HF_TOKEN_PATH"), under(home, "token"))) // most people have none
	s := settings{
		endpoint:        strings.TrimRight(cmp.Or(env("HF_ENDPOINT"), defaultEndpoint), "/"),
		cache:           cmp.Or(path("HF_HUB_CACHE"), path("HUGGINGFACE_HUB_CACHE"), under(home, "hub")),
		token:           cmp.Or(env("HF_TOKEN"), env("HUGGING_FACE_HUB_TOKEN"), strings.TrimSpace(string(saved))),
		offline:         isTrue(cmp.Or(env("HF_HUB_OFFLINE"), env("TRANSFORMERS_OFFLINE"))),
		metadataTimeout: timeout(env("HF_HUB_ETAG_TIMEOUT")),
		downloadTimeout: timeout(env("HF_HUB_DOWNLOAD_TIMEOUT")),
		firstRetry:      500 * time.Millisecond,
		maxWaits:        maxWaits,
	}
	if isTrue(env("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
		s.token = ""
	}
	return s
}

func isTrue(value string) bool {
	return slices.Contains([]string{"1", "on", "yes", "true"}, strings.ToLower(value))
}

func timeout(seconds string) time.Duration {
	n, err := strconv.ParseFloat(seconds, 64)
	if err != nil || !(n > 0) {
		return defaultTimeout
	}
	return time.Duration(min(n, maxTimeout.Seconds()) * float64(time.Second))
}

func expandHome(path string) string {
	rest, found := strings.CutPrefix(filepath.ToSlash(path), "~/")
	if home, err := os.UserHomeDir(); found && err == nil {
		return filepath.Join(home, rest)
	}
	return path
}
