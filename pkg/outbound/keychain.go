package outbound

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/authn/github"
	"github.com/google/go-containerregistry/pkg/name"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// providers are the credential providers that need no cloud's SDK. Any other adds no credentials.
var providers = map[string]authn.Keychain{"default": authn.DefaultKeychain, "github": github.Keychain}

// keychainOf tries the Secrets in order, and then the providers.
func keychainOf(pullSecrets []*unstructured.Unstructured, providerNames []string) (authn.Keychain, error) {
	var chains []authn.Keychain
	for _, secret := range pullSecrets {
		entries, valid := loginsOf(secret)
		if !valid {
			return nil, fmt.Errorf("the Secret %s holds no valid %s or %s", secret.GetName(), corev1.DockerConfigJsonKey, corev1.DockerConfigKey)
		}
		chains = append(chains, entries)
	}
	for _, providerName := range providerNames {
		if provider, found := providers[providerName]; found {
			chains = append(chains, provider)
		}
	}
	return authn.NewMultiKeychain(chains...), nil
}

// logins are the entries of a Docker configuration, by the registry or repository that they are for.
type logins map[string]authn.AuthConfig

func loginsOf(secret *unstructured.Unstructured) (logins, bool) {
	decode := func(key string, into any) bool {
		encoded, _, _ := unstructured.NestedString(secret.Object, "data", key)
		text, err := base64.StdEncoding.DecodeString(encoded)
		return err == nil && json.Unmarshal(text, into) == nil
	}
	var config struct {
		Auths logins `json:"auths"`
	}
	valid := decode(corev1.DockerConfigJsonKey, &config) || decode(corev1.DockerConfigKey, &config.Auths)
	return config.Auths, valid
}

// Resolve picks the most specific entry that covers a repository.
func (l logins) Resolve(target authn.Resource) (authn.Authenticator, error) {
	chosen, best := authn.Anonymous, -1
	for _, key := range slices.Sorted(maps.Keys(l)) {
		host, folder := scopeOf(key)
		specificity := 2 * len(folder)
		if !strings.Contains(host, "*") {
			specificity++
		}
		repository := strings.TrimPrefix(target.String(), target.RegistryStr())
		if specificity > best && hostFits(host, target.RegistryStr()) && strings.HasPrefix(repository+"/", folder+"/") {
			chosen, best = authn.FromConfig(l[key]), specificity
		}
	}
	return chosen, nil
}

// scopeOf reads a key, which may be a URL with an API version, as the kubelet does. The folder is
// empty or starts with a slash.
func scopeOf(key string) (host, folder string) {
	host, folder, _ = strings.Cut(strings.TrimPrefix(strings.TrimPrefix(key, "https://"), "http://"), "/")
	folder = strings.TrimPrefix(strings.TrimPrefix(folder+"/", "v1/"), "v2/")
	if host == "docker.io" {
		host = name.DefaultRegistry
	}
	return host, strings.TrimSuffix(path.Clean("/"+folder), "/")
}

// hostFits lets a star stand for part of one label of the name.
func hostFits(pattern, host string) bool {
	asPath := strings.NewReplacer(".", "/", ":", "/:").Replace
	fits, _ := path.Match(asPath(pattern), asPath(host))
	return fits || pattern == host
}
