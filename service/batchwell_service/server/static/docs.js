// The API reference: Swagger UI, with the explorer's token and path prefix.

import { ROOT_URL, fetchJson, getAuthHeaders } from "./api.js";
import { createAlert, getElement, setChildren } from "./dom.js";

const prefersDark = matchMedia("(prefers-color-scheme: dark)").matches;
document.documentElement.classList.toggle("dark-mode", prefersDark);

const container = getElement("swagger-ui");
try {
  const spec = await fetchJson("openapi.json");
  SwaggerUIBundle({
    domNode: container,
    spec: { ...spec, servers: [{ url: ROOT_URL.slice(0, -1) }] },
    validatorUrl: null, // The default validator is on another host.
    showMutatedRequest: false, // Otherwise the displayed curl command would contain the token.
    requestInterceptor: (request) => {
      Object.assign(request.headers, getAuthHeaders());
      return request;
    },
  });
} catch (error) {
  setChildren(container, createAlert(error.message));
}
