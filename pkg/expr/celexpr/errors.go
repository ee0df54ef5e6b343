package celexpr

import (
	"errors"
	"regexp"
	"strings"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
)

// harmless matches as much of cel-go's messages as is known to hold no data.
var harmless = regexp.MustCompile(`^(no such overload|no such attribute\(s\): \w+|(division|modulus) by zero|[a-z ]*overflow` +
	`|index out of (bounds|range)|optional\.none\(\) dereference|type conversion error from '[\w.]+' to '[\w.]+'` +
	`|got '[\w.*]+', expected iterable type|unsupported (index|comprehension range) \w+|invalid qualifier type` +
	`|cannot initialize optional|error parsing regexp|illegal base64 data|invalid RFC 3339 timestamp|invalid UTF-8|insert failed)`)

// shownError marks an error whose text holds no data.
type shownError struct{ error }

func (e shownError) Unwrap() error { return e.error }

func fail(err error) *types.Err { return types.WrapErr(shownError{err}).(*types.Err) }

// errorOf is the error that a value stands for, fit to be shown, or nil.
func errorOf(value ref.Val, source string) error {
	failed, isError := value.(*types.Err)
	if !isError {
		return nil
	}
	if shown, found := errors.AsType[shownError](failed); found {
		return shown.error
	}
	return errors.New(withoutData(failed.Error(), source))
}

// withoutData shortens a message of cel-go or one of its libraries, which quote their arguments. A
// missing key is named only if the expression itself spells it.
func withoutData(message, source string) string {
	if key, found := strings.CutPrefix(message, "no such key: "); found {
		if strings.Contains(source, key) {
			return message
		}
		return "no such key (it was computed, and is not shown)"
	}
	if known := harmless.FindString(message); known != "" {
		return known
	}
	return "a value is not valid here"
}
