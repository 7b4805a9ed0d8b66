package attest

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	fetchTimeout     = 20 * time.Second
	refetchPeriod    = time.Hour
	maxDocumentBytes = 128 << 10
)

type fetcher func(url string) (Document, error)

// remembering keeps each document and refreshes it in the background, so that no challenge waits for a vendor that is down.
// It is for one goroutine.
func remembering(fetch fetcher, now func() time.Time, background *sync.WaitGroup) fetcher {
	kept, asked := map[string]*atomic.Pointer[Document]{}, map[string]time.Time{}
	return func(url string) (Document, error) {
		latest := kept[url]
		if latest == nil {
			document, err := fetch(url)
			if err != nil {
				return Document{}, fmt.Errorf("cannot get the vendor's certificates (%w); let the VM reach %s", err, url)
			}
			latest = &atomic.Pointer[Document]{}
			latest.Store(&document)
			kept[url], asked[url] = latest, now()
		} else if now().Sub(asked[url]) >= refetchPeriod {
			asked[url] = now()
			background.Go(func() {
				if document, err := fetch(url); err == nil {
					latest.Store(&document)
				}
			})
		}
		return *latest.Load(), nil
	}
}

func download(url string) (Document, error) {
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return Document{}, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return Document{}, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return Document{}, fmt.Errorf("its service answers %d", response.StatusCode)
	}
	maps.DeleteFunc(response.Header, func(name string, _ []string) bool { return !strings.HasSuffix(name, "-Issuer-Chain") })
	body, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxDocumentBytes))
	return Document{Header: response.Header, Body: body}, err
}
