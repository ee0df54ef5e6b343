package jmes

import (
	"errors"
	"net/url"
	"regexp"
	"strings"
)

var (
	hostSyntax = regexp.MustCompile(`^[\w.:-]+$`)
	// inHost matches a URL that has not yet reached its path.
	inHost       = regexp.MustCompile(`^[^/]*://[^/]*$`)
	groupVersion = regexp.MustCompile(`^[\w.-]+/v\d\w*$`)
	// inSelector matches a query that ends part of the way through a selector.
	inSelector = regexp.MustCompile(`[?&](label|field)Selector=([^&]*)$`)
)

// JoinURL puts together a URL or a path of the API server, keeping each variable in its place: the
// host, one segment of the path, or one value of the query or of a selector in it. A variable that
// opens the URL supplies its start, and one after "/apis/" may be a group and version.
func JoinURL(pieces []Piece) (string, error) {
	var joined strings.Builder
	fromData := false
	for i, piece := range pieces {
		text, rest := piece.Text, Join(pieces[i+1:])
		if piece.FromData {
			var err error
			if text, err = placeInURL(joined.String(), text, rest, i == 0); err != nil {
				return "", err
			}
			fromData = true
		}
		joined.WriteString(text)
	}
	path, _, _ := strings.Cut(joined.String(), "?")
	if decoded, err := url.PathUnescape(path); err == nil {
		path = decoded
	}
	if path += "/"; fromData && (strings.Contains(path, "/../") || strings.Contains(path, "/./")) {
		return "", errors.New(`a variable puts "." or ".." in the path`)
	}
	return joined.String(), nil
}

func placeInURL(before, data, after string, opens bool) (string, error) {
	switch {
	case opens:
		if strings.HasPrefix(after, "/") && strings.ContainsAny(data, "?#") {
			return "", errors.New("the variable that opens the URL cuts its path short")
		}
		return data, nil
	case strings.Contains(before, "?"):
		return url.QueryEscape(data), checkSelector(before, data, after)
	case inHost.MatchString(before):
		if !hostSyntax.MatchString(data) {
			return "", errors.New("a variable in the host is not part of a host name")
		}
		return data, nil
	case (before == "/apis/" || before == "/") && groupVersion.MatchString(data):
		return data, nil
	case strings.Contains(data, "/"):
		// Escaping would not do: the API server decodes a path before it routes it.
		return "", errors.New("a variable in the path has a slash")
	case data == "" && strings.HasSuffix(before, "/") && (after == "" || after[0] == '/' || after[0] == '?'):
		return "", errors.New("a variable leaves a segment of the path empty")
	}
	return url.PathEscape(data), nil
}

// checkSelector refuses data that would add to a selector that the policy has begun or goes on with.
func checkSelector(before, data, after string) error {
	selector := inSelector.FindStringSubmatch(before)
	if selector == nil {
		return nil
	}
	begun := selector[2]
	if decoded, err := url.QueryUnescape(begun); err == nil {
		begun = decoded
	}
	special := `,=!()<>\ `
	switch {
	case begun == "" && (after == "" || after[0] == '&'):
		return nil
	case strings.Count(begun, "(") > strings.Count(begun, ")"):
		special = `=!()<>\`
	}
	if strings.ContainsAny(data, special) {
		return errors.New("a variable in a selector is more than one key or value")
	}
	return nil
}
