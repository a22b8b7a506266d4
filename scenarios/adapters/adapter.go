// The mcp-chaos adapter for the Go SDK (github.com/modelcontextprotocol/go-sdk). In a new folder:
//
//	go mod init adapter && go mod tidy && go build
//	mcp-chaos run --adapter ./adapter
//
// It uses the SDK's default settings. MCP_CHAOS_SETTINGS=resilient turns on its keepalive.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"golang.org/x/oauth2"
)

const (
	sdk = "github.com/modelcontextprotocol/go-sdk"

	// The resilient settings. A scenario may set another interval.
	keepAlive         = 30 * time.Second
	keepAliveFailures = 3
)

var resilient = os.Getenv("MCP_CHAOS_SETTINGS") == "resilient"

type object = map[string]any

type request struct {
	ID        int64
	Op        string
	Server    server
	Options   options
	OAuth     *tokens
	Tool      string
	Arguments object
	Timeout   *milliseconds `json:"timeout_ms"`
	Target    int64
}

type server struct {
	Command string
	Args    []string
	Env     map[string]string
	URL     string
	Type    string
	Headers map[string]string
}

type options struct {
	KeepAlive       *milliseconds `json:"keepalive_ms"`
	ConnectTimeout  *milliseconds `json:"connect_timeout_ms"`
	AnswerAfter     *milliseconds `json:"answer_after_ms"`
	RootCertificate string        `json:"root_certificate"`
}

type tokens struct {
	ClientID     string        `json:"client_id"`
	AccessToken  string        `json:"access_token"`
	RefreshToken string        `json:"refresh_token"`
	ExpiresIn    *milliseconds `json:"expires_in_ms"`
}

type milliseconds int64

func (ms milliseconds) duration() time.Duration { return time.Duration(ms) * time.Millisecond }

func main() {
	say(ready())
	var adapter adapter
	requests := json.NewDecoder(os.Stdin)
	requests.UseNumber()
	for {
		var next request
		if err := requests.Decode(&next); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatalf("cannot read a request: %v", err)
		}
		adapter.start(next)
	}
}

func ready() object {
	features := []string{"stdio", "http", "sse", "cancel", "answers", "tls", "oauth", "oauth-on-http-only", "manual-session"}
	honours := []string{"timeout_ms", "connect_timeout_ms"}
	event := object{
		"event": "ready", "protocol": 1, "name": "go", "package": sdk, "version": sdkVersion(),
		"revisions": mcp.SupportedProtocolVersions(),
	}
	if resilient {
		features, honours = append(features, "keepalive"), append(honours, "keepalive_ms")
		event["name"] = "go-resilient"
		event["settings"] = object{
			"KeepAlive":                 keepAlive.String(),
			"KeepAliveFailureThreshold": fmt.Sprint(keepAliveFailures),
		}
	}
	event["features"], event["honours"] = features, honours
	return event
}

func sdkVersion() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if module.Path == sdk {
				return strings.TrimPrefix(module.Version, "v")
			}
		}
	}
	return "unknown"
}

var stdout sync.Mutex

func say(line object) {
	stdout.Lock()
	defer stdout.Unlock()
	if err := json.NewEncoder(os.Stdout).Encode(line); err != nil {
		log.Fatalf("cannot write a line: %v", err)
	}
}

type adapter struct {
	latest  *connection // only the main goroutine uses it
	cancels sync.Map    // each open operation's context.CancelFunc, by its id
}

// A connection is one call of Connect, which may not have returned yet.
type connection struct {
	cancel  context.CancelFunc
	done    chan struct{}
	session *mcp.ClientSession // set before done is closed, if Connect succeeded
}

// start picks the connection in the order of the requests, and answers in a goroutine.
func (a *adapter) start(r request) {
	timeout := r.Timeout
	if r.Op == "connect" {
		timeout = r.Options.ConnectTimeout
	}
	ctx, cancel := newContext(timeout)
	a.cancels.Store(r.ID, cancel)
	previous := a.latest
	if r.Op == "connect" {
		a.latest = &connection{cancel: cancel, done: make(chan struct{})}
	}
	current := a.latest
	go func() {
		defer a.cancels.Delete(r.ID)
		defer cancel()
		var result any
		var err error
		switch r.Op {
		case "connect":
			// The session before is still the application's to close, which may take for ever.
			go previous.close()
			current.session, err = connect(ctx, r)
			close(current.done)
		case "close":
			current.close()
		case "cancel":
			if cancelTarget, ok := a.cancels.Load(r.Target); ok {
				cancelTarget.(context.CancelFunc)()
			}
		default:
			result, err = current.perform(ctx, r)
		}
		if err != nil {
			say(object{"id": r.ID, "error": err.Error()})
		} else {
			say(object{"id": r.ID, "ok": result})
		}
	}()
}

// newContext carries a timeout in the only way that the SDK takes one.
func newContext(timeout *milliseconds) (context.Context, context.CancelFunc) {
	if timeout == nil {
		return context.WithCancel(context.Background())
	}
	return context.WithTimeout(context.Background(), timeout.duration())
}

func (c *connection) close() {
	if c == nil {
		return
	}
	// Until Connect returns, its context is all that the application holds.
	c.cancel()
	<-c.done
	if c.session != nil {
		// The session is closed even if there is an error, such as the child's exit status.
		if err := c.session.Close(); err != nil {
			log.Printf("closing: %v", err)
		}
	}
}

// established returns the session, or nil unless Connect has succeeded.
func (c *connection) established() *mcp.ClientSession {
	if c == nil {
		return nil
	}
	select {
	case <-c.done:
		return c.session
	default:
		return nil
	}
}

func (c *connection) perform(ctx context.Context, r request) (any, error) {
	session := c.established()
	if session == nil {
		return nil, errors.New("not connected")
	}
	switch r.Op {
	case "tools":
		names := []string{}
		for tool, err := range session.Tools(ctx, nil) {
			if err != nil {
				return nil, err
			}
			names = append(names, tool.Name)
		}
		return names, nil
	case "call":
		return session.CallTool(ctx, &mcp.CallToolParams{Name: r.Tool, Arguments: r.Arguments})
	}
	return nil, fmt.Errorf("cannot %s", r.Op)
}

func connect(ctx context.Context, r request) (*mcp.ClientSession, error) {
	transport, err := newTransport(r)
	if err != nil {
		return nil, err
	}
	return newClient(r.Options).Connect(ctx, transport, nil)
}

func newClient(given options) *mcp.Client {
	// Without this the SDK declares roots.
	settings := &mcp.ClientOptions{Capabilities: &mcp.ClientCapabilities{}}
	if resilient {
		settings.KeepAlive, settings.KeepAliveFailureThreshold = keepAlive, keepAliveFailures
		if given.KeepAlive != nil {
			settings.KeepAlive = given.KeepAlive.duration()
		}
	}
	if delay := given.AnswerAfter; delay != nil {
		// The SDK takes no handler for roots: it answers from its own list, at once.
		settings.Capabilities.RootsV2 = &mcp.RootCapabilities{}
		settings.CreateMessageHandler = answer[*mcp.CreateMessageRequest](*delay, mcp.CreateMessageResult{
			Role: "assistant", Model: "none", Content: &mcp.TextContent{Text: "Yes."},
		})
		settings.ElicitationHandler = answer[*mcp.ElicitRequest](*delay, mcp.ElicitResult{
			Action: "accept", Content: object{},
		})
	}
	return mcp.NewClient(&mcp.Implementation{Name: "mcp-chaos", Version: "1"}, settings)
}

// answer makes a handler that gives its result after a delay, unless the SDK calls it off.
func answer[Q, R any](delay milliseconds, result R) func(context.Context, Q) (*R, error) {
	return func(ctx context.Context, _ Q) (*R, error) {
		select {
		case <-time.After(delay.duration()):
			fresh := result
			return &fresh, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func newTransport(r request) (mcp.Transport, error) {
	if r.Server.URL == "" {
		child := exec.Command(r.Server.Command, r.Server.Args...)
		child.Env = os.Environ()
		for name, value := range r.Server.Env {
			child.Env = append(child.Env, name+"="+value)
		}
		return &mcp.CommandTransport{Command: child}, nil
	}
	sockets := http.DefaultTransport.(*http.Transport)
	if pem := r.Options.RootCertificate; pem != "" {
		roots := x509.NewCertPool()
		if !roots.AppendCertsFromPEM([]byte(pem)) {
			return nil, errors.New("root_certificate is not PEM text")
		}
		sockets = sockets.Clone()
		sockets.TLSClientConfig = &tls.Config{RootCAs: roots}
	}
	client := &http.Client{Transport: withHeaders{r.Server.Headers, sockets}}
	if r.Server.Type == "sse" {
		if r.OAuth != nil {
			return nil, errors.New("the SDK has OAuth only over Streamable HTTP")
		}
		return &mcp.SSEClientTransport{Endpoint: r.Server.URL, HTTPClient: client}, nil
	}
	transport := &mcp.StreamableClientTransport{Endpoint: r.Server.URL, HTTPClient: client}
	if r.OAuth == nil {
		return transport, nil
	}
	var err error
	transport.OAuthHandler, err = newOAuthHandler(r.Server.URL, *r.OAuth, sockets)
	return transport, err
}

// withHeaders adds a server's headers to each request, as the SDK has no setting for them.
type withHeaders struct {
	headers map[string]string
	next    http.RoundTripper
}

func (w withHeaders) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	for name, value := range w.headers {
		r.Header.Set(name, value)
	}
	return w.next.RoundTrip(r)
}

func newOAuthHandler(endpoint string, saved tokens, sockets http.RoundTripper) (auth.OAuthHandler, error) {
	client := &http.Client{Transport: sockets}
	config := &auth.AuthorizationCodeHandlerConfig{
		Client:              client,
		RequestRefreshToken: true,
		DynamicClientRegistrationConfig: &auth.DynamicClientRegistrationConfig{
			Metadata: &oauthex.ClientRegistrationMetadata{
				ClientName:              "mcp-chaos",
				RedirectURIs:            []string{"http://127.0.0.1/callback"}, // never fetched
				GrantTypes:              []string{"authorization_code", "refresh_token"},
				TokenEndpointAuthMethod: "none",
			},
		},
		AuthorizationCodeFetcher: func(ctx context.Context, args *auth.AuthorizationArgs) (*auth.AuthorizationResult, error) {
			return logIn(ctx, args.URL, sockets)
		},
	}
	if saved.AccessToken != "" {
		// An application saves the oauth2.Config of a login with its tokens. This is the one
		// that the SDK makes for the fake authorization server.
		server, err := url.Parse(endpoint)
		if err != nil {
			return nil, err
		}
		login := oauth2.Config{ClientID: saved.ClientID, Endpoint: oauth2.Endpoint{
			TokenURL:  server.ResolveReference(&url.URL{Path: "/token"}).String(),
			AuthStyle: oauth2.AuthStyleInParams,
		}}
		token := &oauth2.Token{AccessToken: saved.AccessToken, RefreshToken: saved.RefreshToken}
		if saved.ExpiresIn != nil {
			token.Expiry = time.Now().Add(saved.ExpiresIn.duration())
		}
		ctx := context.WithValue(context.Background(), oauth2.HTTPClient, client)
		config.InitialTokenSource = login.TokenSource(ctx, token)
	}
	return auth.NewAuthorizationCodeHandler(config)
}

// logIn plays the user's browser. The fake authorization server approves at once, by a redirect.
func logIn(ctx context.Context, page string, sockets http.RoundTripper) (*auth.AuthorizationResult, error) {
	say(object{"event": "login"})
	visit, err := http.NewRequestWithContext(ctx, http.MethodGet, page, nil)
	if err != nil {
		return nil, err
	}
	response, err := sockets.RoundTrip(visit)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	callback, err := response.Location()
	if err != nil {
		return nil, fmt.Errorf("the login page answered %s: %w", response.Status, err)
	}
	query := callback.Query()
	return &auth.AuthorizationResult{Code: query.Get("code"), State: query.Get("state"), Iss: query.Get("iss")}, nil
}
