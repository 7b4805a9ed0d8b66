package attest

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"time"
)

const (
	fetchTimeout     = 20 * time.Second
	refetchPeriod    = time.Hour
	maxDocumentBytes = 128 << 10
)

type fetcher func(url string) (Document, error)

// remembering keeps each document, and goes on with an old one while its vendor is out of reach. It is for one goroutine.
func remembering(fetch fetcher, now func() time.Time) fetcher {
	kept, asked := map[string]Document{}, map[string]time.Time{}
	return func(url string) (Document, error) {
		old, have := kept[url]
		if have && now().Sub(asked[url]) < refetchPeriod {
			return old, nil
		}
		asked[url] = now()
		document, err := fetch(url)
		if err == nil {
			kept[url] = document
		} else if !have {
			return Document{}, fmt.Errorf("cannot get the vendor's certificates (%w); let the VM reach %s", err, url)
		}
		return kept[url], nil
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
