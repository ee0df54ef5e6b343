package controlplane

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const (
	// AdminUser is who AdminConfig and AdminKubeconfig act as.
	AdminUser             = "kubernetes-admin"
	controllerManagerUser = "controller-manager"

	certFile       = "apiserver.crt"
	keyFile        = "apiserver.key"
	signingKeyFile = "service-accounts.key"
	tokenFile      = "tokens.csv"

	tokenLifetime = 30 * 24 * time.Hour
)

// AdminConfig has every right, and no client-side rate limit.
func (c *ControlPlane) AdminConfig() *rest.Config { return c.config(c.tokens[AdminUser]) }

// AdminKubeconfig is the path of AdminConfig as a file.
func (c *ControlPlane) AdminKubeconfig() string { return c.path("admin.kubeconfig") }

// ServiceAccountConfig has a real token of a service account, which must exist.
func (c *ControlPlane) ServiceAccountConfig(ctx context.Context, namespace, name string) (*rest.Config, error) {
	client, err := kubernetes.NewForConfig(c.AdminConfig())
	if err != nil {
		return nil, err
	}
	request := &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(tokenLifetime.Seconds()))},
	}
	reply, err := client.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, name, request, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("requesting a token for %s/%s: %w", namespace, name, err)
	}
	return c.config(reply.Status.Token), nil
}

// ServiceAccountKubeconfig writes ServiceAccountConfig to a file and returns its path.
func (c *ControlPlane) ServiceAccountKubeconfig(ctx context.Context, namespace, name string) (string, error) {
	config, err := c.ServiceAccountConfig(ctx, namespace, name)
	if err != nil {
		return "", err
	}
	return c.WriteKubeconfig(namespace+"."+name, config)
}

// WriteKubeconfig writes a config's server, CA and token to a file in Dir and returns its path.
func (c *ControlPlane) WriteKubeconfig(name string, config *rest.Config) (string, error) {
	const entry = "understudy"
	path := c.path(name + ".kubeconfig")
	return path, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{entry: {
			Server: config.Host, CertificateAuthority: config.CAFile, CertificateAuthorityData: config.CAData,
		}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{entry: {Token: config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{entry: {Cluster: entry, AuthInfo: entry}},
		CurrentContext: entry,
	}, path)
}

func (c *ControlPlane) config(token string) *rest.Config {
	return &rest.Config{
		Host:           "https://" + c.Address,
		BearerToken:    token,
		CAFile:         c.path(certFile),
		QPS:            -1,
		WarningHandler: rest.NoWarnings{},
	}
}

func (c *ControlPlane) writeCredentials() error {
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	if err != nil {
		return err
	}
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	c.tokens = map[string]string{AdminUser: rand.Text(), controllerManagerUser: rand.Text()}
	var tokens []byte
	for user, token := range c.tokens {
		tokens = fmt.Appendf(tokens, "%s,%s,%[2]s,system:masters\n", token, user)
	}
	_, err = c.WriteKubeconfig("admin", c.AdminConfig())
	return errors.Join(err,
		os.WriteFile(c.path(certFile), certificate, 0o600),
		os.WriteFile(c.path(keyFile), key, 0o600),
		os.WriteFile(c.path(signingKeyFile), signingKey, 0o600),
		os.WriteFile(c.path(tokenFile), tokens, 0o600))
}
