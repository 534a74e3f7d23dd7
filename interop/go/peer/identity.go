package main

import (
	"context"
	"crypto/tls"
	"os"

	"github.com/spiffe/go-spiffe/v2/bundle/x509bundle"
	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"github.com/spiffe/go-spiffe/v2/spiffetls/tlsconfig"
	"github.com/spiffe/go-spiffe/v2/svid/jwtsvid"
	"github.com/spiffe/go-spiffe/v2/svid/x509svid"
	"github.com/spiffe/go-spiffe/v2/workloadapi"
)

var (
	domain    = spiffeid.RequireTrustDomainFromString("example.org")
	reference = spiffeid.RequireFromPath(domain, "/agent/reference")
)

type identity struct {
	svids   x509svid.Source
	bundles x509bundle.Source
}

// identityOf gives nil for plain HTTP.
func identityOf(ctx context.Context, files []string) *identity {
	if len(files) > 0 {
		return &identity{must(x509svid.Load(files[0], files[1])), must(x509bundle.Load(domain, files[2]))}
	}
	if os.Getenv(workloadapi.SocketEnv) == "" {
		return nil
	}
	source := must(workloadapi.NewX509Source(ctx))
	return &identity{source, source}
}

func (own *identity) clientTLS() *tls.Config {
	return tlsconfig.MTLSClientConfig(own.svids, own.bundles, tlsconfig.AuthorizeID(reference))
}

func (own *identity) serverTLS() *tls.Config {
	return tlsconfig.MTLSServerConfig(own.svids, own.bundles, tlsconfig.AuthorizeMemberOf(domain))
}

// reportWorkload calls each method of the Workload API, and verifies what it gets.
func reportWorkload(ctx context.Context) {
	all := must(workloadapi.FetchX509Context(ctx))
	id, _, err := x509svid.Verify(all.DefaultSVID().Certificates, must(workloadapi.FetchX509Bundles(ctx)))
	check(err)
	var domains []string
	for _, bundle := range all.Bundles.Bundles() {
		domains = append(domains, bundle.TrustDomain().Name())
	}
	token := must(workloadapi.FetchJWTSVID(ctx, jwtsvid.Params{Audience: "ledger"})).Marshal()
	here := must(jwtsvid.ParseAndValidate(token, must(workloadapi.FetchJWTBundles(ctx)), []string{"ledger"}))
	there := must(workloadapi.ValidateJWTSVID(ctx, token, "ledger"))
	report(map[string]any{"x509": id, "domains": domains, "jwt": []spiffeid.ID{here.ID, there.ID}})
}
